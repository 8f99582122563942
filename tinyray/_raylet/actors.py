"""A raylet's part in the life of an actor: it starts the constructor, and it carries out kills."""

from __future__ import annotations

from collections.abc import Mapping

from tinyray._model.death import Death
from tinyray._raylet.lease import Lease
from tinyray._raylet.pool import WorkerPool
from tinyray._raylet.workers import Worker
from tinyray._wire import messages as m
from tinyray._wire.rpc import Handlers


class LocalActors:
    def __init__(self, pool: WorkerPool, leases: Mapping[Worker, Lease], kill_timeout: float) -> None:
        self._pool = pool
        self._leases = leases
        self._kill_timeout = kill_timeout

    def handlers(self) -> Handlers:
        return {
            m.StartActor: self._start,
            m.KillLocalActor: self._kill,
            m.AnnounceExit: self._announce_exit,
        }

    async def _start(self, request: m.StartActor) -> str | Death | None:
        worker = self._host(request.worker_id, request.spec.id, request.incarnation)
        if worker is None or worker.order:
            return await self._pool.death(request.worker_id)
        grant = self._leases[worker].answer
        assert isinstance(grant, m.LeaseGrant)
        worker.used, worker.actor = True, (request.spec.id, request.incarnation)
        worker.class_name = request.spec.class_name
        construct = m.ConstructActor(request.spec, request.incarnation, request.arguments, grant.terms)
        return await self._pool.call(worker, construct)

    async def _kill(self, request: m.KillLocalActor) -> Death:
        """Only the reaper can say that the kill worked, so the answer waits for it."""
        if worker := self._host(request.worker_id, request.actor_id, request.incarnation):
            self._pool.end(worker, request.cause, request.grace_seconds)
        elif request.worker_id in self._pool.workers:  # the worker serves something else: leave it alone
            return Death(request.cause)
        return await self._pool.death(request.worker_id)

    def _announce_exit(self, request: m.AnnounceExit) -> None:
        worker = self._pool.workers.get(request.worker_id)
        if worker and not worker.order:
            self._pool.end(worker, "exited", self._kill_timeout)

    def _host(self, worker_id: str, actor_id: str, incarnation: int) -> Worker | None:
        worker = self._pool.workers.get(worker_id)
        lease = worker and self._leases.get(worker)
        return worker if lease and lease.request.actor == (actor_id, incarnation) else None
