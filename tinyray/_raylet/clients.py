"""The jobs, drivers and workers that hold something on this node, and whether each is still alive."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable, Mapping

import trio

from tinyray._model.members import JobInfo, NodeRef, Peer
from tinyray._model.recent import Recent
from tinyray._raylet.workers import Worker
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory
from tinyray._wire.loop import Loop
from tinyray._wire.transport import NobodyListens, Rejected
from tinyray._wire.waits import race, sleep_awake

_PING_SECONDS = 0.5


class Clients:
    def __init__(
        self,
        loop: Loop,
        directory: Directory,
        node: NodeRef,
        workers: Mapping[str, Worker],
        await_exit: Callable[[int], Awaitable[None]],
        on_worker_death: Callable[[str], None],
    ) -> None:
        """`workers` are this node's. `on_worker_death` is called when one on another node dies."""
        self.jobs: dict[str, JobInfo] = {}
        self.drivers: dict[str, tuple[Peer, trio.CancelScope]] = {}  # by job
        # For each dead worker, the workers here that were running its tasks.
        self.dead_workers: Recent[str, tuple[str, ...]] = Recent()
        self._loop = loop
        self._directory = directory
        self._node = node
        self._workers = workers
        self._await_exit = await_exit
        self._on_worker_death = on_worker_death
        self._stopped_jobs: Recent[str, None] = Recent()
        self._watched: dict[str, None] = {}  # workers of other nodes

    def on_this_node(self) -> list[Peer]:
        workers = [worker.peer for worker in self._workers.values() if worker.peer]
        return [driver for driver, _ in self.drivers.values()] + workers

    def knows_job(self, job_id: str) -> bool:
        return job_id in self.jobs or job_id in self._stopped_jobs

    async def look_up_job(self, job_id: str) -> None:
        job = await self._directory.call_gcs(m.GetJob(job_id))
        if job and job_id not in self._stopped_jobs:
            self.jobs[job_id] = job

    def admit(self, job_id: str, holder: Peer | None) -> JobInfo | None:
        """The job, unless it or the one who asks has ended."""
        return self.jobs.get(job_id) if holder is None or self.is_alive(holder) else None

    def is_alive(self, peer: Peer) -> bool:
        """Asking starts a watch, so that what the peer is given is taken back when it dies."""
        if peer.is_driver:
            return peer.job_id not in self._stopped_jobs
        if peer.node == self._node:
            return peer.id in self._workers
        if peer.id not in self.dead_workers and peer.id not in self._watched:
            self._watched[peer.id] = None
            self._loop.spawn(self._watch_worker, peer)
        return peer.id not in self.dead_workers

    def add_driver(self, request: m.RegisterDriver, on_death: Callable[[], Awaitable[None]]) -> None:
        driver, scope = request.driver, trio.CancelScope()

        async def watch() -> None:
            with scope:
                if request.silence_seconds is None:
                    await self._await_exit(driver.pid)
                else:
                    await self._ping_until_gone(driver, request.silence_seconds)
            if not scope.cancel_called:
                await on_death()

        if driver.job_id not in self.drivers and self.is_alive(driver):
            self.drivers[driver.job_id] = driver, scope
            self._loop.spawn(watch)

    def remove_job(self, job_id: str) -> Peer | None:
        """Admit nothing more of it. Return its driver, if that is on this node."""
        self._stopped_jobs[job_id] = None
        self.jobs.pop(job_id, None)
        if job_id not in self.drivers:
            return None
        driver, scope = self.drivers.pop(job_id)
        scope.cancel()
        return driver

    async def _watch_worker(self, peer: Peer) -> None:
        await self._directory.peer_death(peer)
        del self._watched[peer.id]
        self._on_worker_death(peer.id)

    async def _ping_until_gone(self, driver: Peer, silence_seconds: float) -> None:
        """A refused connection means that the driver has ended. Silence may only be a held GIL."""

        async def ping() -> bool:
            await self._directory.caller.call(driver.address, m.Ping(), (NobodyListens, Rejected))
            return True

        with contextlib.suppress(NobodyListens, Rejected):
            while await race(ping, lambda: sleep_awake(silence_seconds)):
                await trio.sleep(_PING_SECONDS)
