"""Which head a raylet obeys, and what it gives up when a new one takes over."""

from __future__ import annotations

from tinyray._raylet.lease import Answer, Lease
from tinyray._raylet.pool import WorkerPool
from tinyray._raylet.scheduler import Scheduler
from tinyray._raylet.tenants import Tenants
from tinyray._wire import messages as m
from tinyray._wire.rpc import Handlers

_REPLACED = m.LeaseDenied("the head that asked has been replaced")


class Succession:
    def __init__(self, head: m.HeadId, scheduler: Scheduler, pool: WorkerPool, tenants: Tenants) -> None:
        self.head = head
        self._scheduler = scheduler
        self._pool = pool
        self._tenants = tenants
        self._schedule = scheduler.handlers()[m.RequestWorkerLease]

    def handlers(self) -> Handlers:
        """They take the place of the scheduler's."""
        return {m.Reconcile: self._reconcile, m.RequestWorkerLease: self._request}

    def follow(self, head: m.HeadId) -> bool:
        """False if it is older than one that this raylet has met."""
        if head.cluster_id == self.head.cluster_id and head.epoch >= self.head.epoch:
            self.head = head
        return head == self.head

    async def _request(self, request: m.RequestWorkerLease) -> Answer:
        if request.head:
            await self._tenants.admit(request.job_id, None)  # first, since the head can change meanwhile
            if not self.follow(request.head):
                return _REPLACED
        answer: Answer = await self._schedule(request)
        return answer

    async def _reconcile(self, request: m.Reconcile) -> tuple[str, ...]:
        if not self.follow(request.head):
            return ()
        adopted = set(request.worker_ids)

        def is_forgotten(lease: Lease) -> bool:
            is_adopted = lease.worker and lease.worker.id in adopted
            return lease.request.head not in (None, request.head) and not is_adopted

        await self._pool.end_all(self._scheduler.drop(is_forgotten, _REPLACED), "owner_died", 0)
        return self._tenants.job_ids
