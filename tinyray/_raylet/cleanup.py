"""Takes back all that a worker, a job or a head had on this node, when it ends."""

from __future__ import annotations

from collections.abc import Callable

import trio

from tinyray._raylet.clients import Clients
from tinyray._raylet.lease import Lease
from tinyray._raylet.objects import ObjectService
from tinyray._raylet.pool import WorkerPool
from tinyray._raylet.scheduler import HEAD_REPLACED, JOB_ENDED, Scheduler
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory
from tinyray._wire.loop import Loop
from tinyray._wire.rpc import Handlers


class Cleanup:
    def __init__(
        self,
        loop: Loop,
        directory: Directory,
        clients: Clients,
        scheduler: Scheduler,
        pool: WorkerPool,
        objects: ObjectService,
        follow_head: Callable[[m.HeadId], bool],
    ) -> None:
        self._loop = loop
        self._directory = directory
        self._clients = clients
        self._scheduler = scheduler
        self._pool = pool
        self._objects = objects
        self._follow_head = follow_head

    def handlers(self) -> Handlers:
        return {
            m.RegisterDriver: self._register_driver,
            m.StopJob: lambda request: self._after_job(request.job_id),
            m.EndOrphans: self._end_orphans,
            m.Reconcile: self._after_head,
        }

    def after_worker(self, worker_id: str) -> None:
        """End the tasks that a dead worker had submitted, and free its objects."""
        if worker_id in self._clients.dead_workers:
            return
        running = self._scheduler.drop(
            lambda lease: lease.request.holder is not None and lease.request.holder.id == worker_id,
            m.LeaseDenied("its owner has died"),
        )
        for worker in running:
            self._pool.end(worker, "owner_died", 0)
        self._clients.dead_workers[worker_id] = tuple(worker.id for worker in running)
        self._objects.forget(worker_id)

    async def _end_orphans(self, request: m.EndOrphans) -> tuple[str, ...]:
        await self._pool.death(request.worker_id)
        self.after_worker(request.worker_id)
        orphans = self._clients.dead_workers[request.worker_id]
        for worker_id in orphans:
            await self._pool.death(worker_id)
        return orphans

    def _register_driver(self, request: m.RegisterDriver) -> None:
        async def end_job() -> None:
            self._loop.spawn(self._after_job, request.driver.job_id)  # this need not wait for a head
            await self._directory.call_gcs(m.FinishJob(request.driver.job_id))

        self._clients.add_driver(request, on_death=end_job)
        self._scheduler.changes.notify()

    async def _after_job(self, job_id: str) -> None:
        driver = self._clients.remove_job(job_id)
        workers = [worker for worker in self._pool.workers.values() if worker.job.id == job_id]
        self._scheduler.drop(lambda lease: lease.job.id == job_id, JOB_ENDED)
        for worker in workers:
            self._pool.end(worker, "job_ended", 0)
        is_over = trio.Event()

        async def free_objects() -> None:
            for worker in workers:
                await self._pool.death(worker.id)
            await self._pool.end_templates(job_id)
            if driver:
                self._objects.forget(driver.id)
            self._objects.forget_job(job_id)
            is_over.set()

        self._loop.spawn(free_objects)  # even if the one who asked goes away
        await is_over.wait()
        await self._pool.output_delivered(job_id)

    async def _after_head(self, request: m.Reconcile) -> tuple[str, ...]:
        if not self._follow_head(request.head):
            return ()
        adopted = set(request.worker_ids)

        def is_forgotten(lease: Lease) -> bool:
            is_adopted = lease.worker and lease.worker.id in adopted
            return lease.request.head not in (None, request.head) and not is_adopted

        await self._pool.end_all(self._scheduler.drop(is_forgotten, HEAD_REPLACED), "owner_died", 0)
        return tuple(self._clients.jobs)
