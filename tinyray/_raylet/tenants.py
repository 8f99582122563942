"""The jobs and processes that hold something on this node, and the clean-up when each of them ends."""

from __future__ import annotations

import contextlib

import trio

from tinyray._model.members import JobInfo, NodeRef, Peer
from tinyray._model.recent import Recent
from tinyray._objects.arena import Arena
from tinyray._process.launching import Launcher
from tinyray._raylet.objects import ObjectService
from tinyray._raylet.pool import WorkerPool
from tinyray._raylet.scheduler import JOB_ENDED, Scheduler
from tinyray._raylet.workers import Worker
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory
from tinyray._wire.loop import Loop
from tinyray._wire.rpc import Handlers
from tinyray._wire.transport import NobodyListens, Rejected
from tinyray._wire.waits import race, sleep_awake

_PING_SECONDS = 0.5


class Tenants:
    pool: WorkerPool
    scheduler: Scheduler

    def __init__(
        self, loop: Loop, directory: Directory, launcher: Launcher, node: NodeRef, arena: Arena
    ) -> None:
        self.objects = ObjectService(loop, directory, node, arena, self.is_alive, self._clients)
        self._loop = loop
        self._directory = directory
        self._launcher = launcher
        self._node = node
        self._jobs: dict[str, JobInfo] = {}
        self._stopped_jobs: Recent[str, None] = Recent()
        self.drivers: dict[str, tuple[Peer, trio.CancelScope]] = {}  # by job
        self._watched: dict[str, None] = {}  # workers of other nodes
        self.orphans: Recent[str, tuple[str, ...]] = Recent()  # of each dead worker

    def handlers(self) -> Handlers:
        return {
            m.RegisterDriver: self._register_driver,
            m.StopJob: self._stop_job,
            m.EndOrphans: self._end_orphans,
            m.AwaitWorkerExit: lambda request: self.pool.death(request.worker_id),
        }

    @property
    def job_ids(self) -> tuple[str, ...]:
        return tuple(self._jobs)

    async def admit(self, job_id: str, holder: Peer | None) -> JobInfo | None:
        """The job, unless it or the one who asks has ended."""
        if job_id not in self._jobs and job_id not in self._stopped_jobs:
            job = await self._directory.call_gcs(m.GetJob(job_id))
            if job and job_id not in self._stopped_jobs:
                self._jobs[job_id] = job
        return self._jobs.get(job_id) if holder is None or self.is_alive(holder) else None

    def is_alive(self, peer: Peer) -> bool:
        """Asking starts a watch, so that what the peer is given is taken back when it dies."""
        if peer.is_driver:
            return peer.job_id not in self._stopped_jobs
        if peer.node == self._node:
            return peer.id in self.pool.workers
        if peer.id not in self.orphans and peer.id not in self._watched:
            self._watched[peer.id] = None
            self._loop.spawn(self._watch_worker, peer)
        return peer.id not in self.orphans

    def worker_gone(self, worker: Worker) -> None:
        self.scheduler.worker_gone(worker)
        self._bury(worker.id)

    async def _watch_worker(self, peer: Peer) -> None:
        await self._directory.peer_death(peer)
        del self._watched[peer.id]
        self._bury(peer.id)

    def _bury(self, worker_id: str) -> None:
        """What a dead worker owned ends with it. Nothing waits for its tasks to finish."""
        if worker_id in self.orphans:
            return
        running = self.scheduler.drop(
            lambda lease: lease.request.holder is not None and lease.request.holder.id == worker_id,
            m.LeaseDenied("its owner has died"),
        )
        for worker in running:
            self.pool.end(worker, "owner_died", 0)
        self.orphans[worker_id] = tuple(worker.id for worker in running)
        self.objects.forget(worker_id)

    async def _end_orphans(self, request: m.EndOrphans) -> tuple[str, ...]:
        await self.pool.death(request.worker_id)
        self._bury(request.worker_id)
        orphans = self.orphans[request.worker_id]
        for worker_id in orphans:
            await self.pool.death(worker_id)
        return orphans

    def _register_driver(self, request: m.RegisterDriver) -> None:
        driver = request.driver
        if driver.job_id not in self.drivers and self.is_alive(driver):
            scope = trio.CancelScope()
            self.drivers[driver.job_id] = driver, scope
            self._loop.spawn(self._watch_driver, driver, request.silence_seconds, scope)
            self.scheduler.changes.notify()

    async def _watch_driver(
        self, driver: Peer, silence_seconds: float | None, scope: trio.CancelScope
    ) -> None:
        with scope:
            if silence_seconds is None:
                await self._launcher.await_exit(driver.pid)
            else:
                await self._ping_until_gone(driver, silence_seconds)
        if not scope.cancel_called:
            self._loop.spawn(self._stop_job, m.StopJob(driver.job_id))  # this need not wait for a head
            await self._directory.call_gcs(m.FinishJob(driver.job_id))

    async def _ping_until_gone(self, driver: Peer, silence_seconds: float) -> None:
        """Its host says at once that the process has ended. Silence may be no more than a held GIL."""

        async def ping() -> bool:
            await self._directory.caller.call(driver.address, m.Ping(), (NobodyListens, Rejected))
            return True

        with contextlib.suppress(NobodyListens, Rejected):
            while await race(ping, lambda: sleep_awake(silence_seconds)):
                await trio.sleep(_PING_SECONDS)

    async def _stop_job(self, request: m.StopJob) -> None:
        job_id = request.job_id
        self._stopped_jobs[job_id] = None
        self._jobs.pop(job_id, None)
        driver = None
        if job_id in self.drivers:
            driver, scope = self.drivers.pop(job_id)
            scope.cancel()
        workers = [worker for worker in self.pool.workers.values() if worker.job.id == job_id]
        self.scheduler.drop(lambda lease: lease.job.id == job_id, JOB_ENDED)
        for worker in workers:
            self.pool.end(worker, "job_ended", 0)
        is_over = trio.Event()

        async def free_objects() -> None:
            for worker in workers:
                await self.pool.death(worker.id)
            if driver:
                self.objects.forget(driver.id)
            self.objects.forget_job(job_id)
            is_over.set()

        self._loop.spawn(free_objects)  # even if the one who asked goes away
        await is_over.wait()
        await self.pool.output_delivered(job_id)

    def _clients(self) -> list[Peer]:
        workers = [worker.peer for worker in self.pool.workers.values() if worker.peer]
        return [driver for driver, _ in self.drivers.values()] + workers
