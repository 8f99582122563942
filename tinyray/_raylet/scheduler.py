"""Answers the messages about leases, around the `LeaseTable` that makes the decisions."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable

import trio

from tinyray._model.death import Death
from tinyray._model.members import NodeInfo, NodeLoad
from tinyray._model.resources import UNIT
from tinyray._raylet.clients import Clients
from tinyray._raylet.lease import Answer, Lease, LeaseState
from tinyray._raylet.leases import LeaseTable
from tinyray._raylet.pool import WorkerPool
from tinyray._raylet.workers import Worker, WorkerState
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory
from tinyray._wire.loop import Loop
from tinyray._wire.rpc import Handlers
from tinyray._wire.waits import Changes, race

JOB_ENDED = m.LeaseDenied("its job has ended")
HEAD_REPLACED = m.LeaseDenied("the head that asked has been replaced")

_RECHECK_SECONDS = 0.005
_TRIM_SECONDS = 0.5
_IDLE_ROUNDS = 3
_CHURN_ACTORS, _CHURN_SECONDS = 4, 0.5  # while that many end in that time, workers are started ahead


class Scheduler:
    def __init__(
        self,
        loop: Loop,
        directory: Directory,
        node: NodeInfo,
        pool: WorkerPool,
        kill_timeout: float,
        clients: Clients,
        follow_head: Callable[[m.HeadId], bool],
    ) -> None:
        self.table = LeaseTable(node, pool.start)
        self.changes = Changes()
        self.is_alone = True  # while no other node exists, there is nobody to pass requests to
        self.is_stopping = False
        self.is_draining = False
        self._loop = loop
        self._directory = directory
        self._node = node
        self._pool = pool
        self._kill_timeout = kill_timeout
        self._clients = clients
        self._follow_head = follow_head
        self._lease_changes: dict[Lease, Changes] = {}
        self._recheck_is_due = False
        self._is_trimming = False
        self._load_sequence = 0
        self._actor_ends: deque[float] = deque(maxlen=_CHURN_ACTORS)
        loop.spawn(self._await_other_nodes)

    def handlers(self) -> Handlers:
        return {
            m.RequestWorkerLease: self._request,
            m.ReportBacklog: self._report_backlog,
            m.CancelWorkerLease: self._cancel,
            m.ReturnWorkerLease: self._return,
            m.AwaitLeaseRevoked: self._await_revocation,
            m.AbortWorkerLease: self._abort,
            m.GetLoad: lambda request: self.load(with_waiting=request.with_waiting),
            m.RegisterWorker: self._register_worker,
            m.ReportFailedSetup: self._setup_failed,
            m.ReportWorker: self._report_worker,
        }

    @property
    def is_open(self) -> bool:
        return not (self.is_stopping or self.is_draining)

    def load(self, *, with_waiting: bool = True) -> NodeLoad:
        self._load_sequence += 1
        table = self.table
        free = table.available() if self.is_open else {}
        bundles = tuple((*ledger.bundle, amounts) for ledger, amounts in free.items() if ledger.bundle)
        waiting = table.demand() if with_waiting else ()
        return NodeLoad(self._load_sequence, free.get(table.ledger, {}), waiting, bundles, not self.is_open)

    def reschedule(self) -> None:
        if self.is_open and self.table.schedule(trio.current_time()) and not self._recheck_is_due:
            self._recheck_is_due = True
            self._loop.spawn(self._recheck)
        if not self.is_open:
            for changes in self._lease_changes.values():
                changes.notify()
        if self.table.idle and not self._is_trimming:
            self._is_trimming = True
            self._loop.spawn(self._trim_idle_workers)
        self.changes.notify()

    def worker_gone(self, worker: Worker) -> None:
        if self.table.hosts_actor(worker):
            self._actor_ends.append(trio.current_time())
        self.table.worker_gone(worker)

    def _expects_more_like(self, request: m.RequestWorkerLease) -> bool:
        """True while actors come and go quickly. Never with an environment, which runs the user's code."""
        ends = self._actor_ends
        is_churning = len(ends) == ends.maxlen and ends[0] > trio.current_time() - _CHURN_SECONDS
        return is_churning and request.actor is not None and request.demand.environment is None

    def drop(self, is_affected: Callable[[Lease], bool], answer: m.LeaseDenied) -> list[Worker]:
        """Refuse or revoke leases, and return the workers that are still running under them."""
        leases = [
            lease
            for lease in (*self.table.waiting.values(), *self.table.active.values())
            if is_affected(lease)
        ]
        for lease in leases:
            if lease.answer is None:
                self.table.refuse(lease, answer)
            else:
                assert lease.worker is not None
                lease.worker.used = True  # so that an actor's is ended too: the GCS already counts on it
                self.table.revoke(lease)
        self.reschedule()
        return [lease.worker for lease in leases if lease.worker]

    async def retire_idle_workers(self, seconds: float) -> None:
        """End those that own nothing. Each has `seconds` to answer, and as long again to exit."""
        for lease in self.table.idle_leases():
            self.table.revoke(lease)
        workers = list(self.table.idle)
        async with trio.open_nursery() as nursery:
            for worker in workers:
                nursery.start_soon(self._offer_retirement, worker, seconds)
        self.reschedule()
        with trio.move_on_after(2 * seconds):
            for worker in workers:
                if worker.order:
                    await self._pool.death(worker.id)

    def _request(self, request: m.RequestWorkerLease) -> Answer | Awaitable[Answer]:
        """Most are answered at once, and then need no task."""
        is_known = self._clients.knows_job(request.job_id)
        return self._decide(request) if is_known else self._request_for_new_job(request)

    def _decide(self, request: m.RequestWorkerLease) -> Answer | Awaitable[Answer]:
        job = self._clients.admit(request.job_id, request.holder)
        if request.head and not self._follow_head(request.head):
            return HEAD_REPLACED
        if ended := self.table.ended.get(request.lease_id):
            return ended[0]
        if job is None:
            return JOB_ENDED
        lease = self.table.find(request.lease_id)
        if lease is None:
            lease = Lease(request, job, self._notify_change)
            self._lease_changes[lease] = Changes()
            self.table.add(lease)
            self.reschedule()
            if lease.worker and self._expects_more_like(request):
                self.table.start_spares(lease)
            if not (self.is_alone and self.table.ledgers_for(request.demand)):
                self._start_looking_elsewhere(lease)
        return lease.answer or self._answer(lease)

    async def _request_for_new_job(self, request: m.RequestWorkerLease) -> Answer:
        await self._clients.look_up_job(request.job_id)
        answer = self._decide(request)
        return await answer if isinstance(answer, Awaitable) else answer

    def _notify_change(self, lease: Lease) -> None:
        (self._lease_changes.pop(lease) if lease.answer else self._lease_changes[lease]).notify()

    def _start_looking_elsewhere(self, lease: Lease) -> None:
        # One that has its resources will wait after all, if its worker fails to start.
        if lease.answer is None and not lease.request.pinned:
            changes = self._lease_changes[lease]
            self._loop.spawn(race, lambda: self._answer(lease), lambda: self._look_elsewhere(lease, changes))

    async def _answer(self, lease: Lease) -> Answer:
        while lease.answer is None:
            await self._lease_changes[lease].next()
        return lease.answer

    async def _look_elsewhere(self, lease: Lease, changes: Changes) -> Answer:
        request = lease.request
        if self.table.ledgers_for(request.demand):
            await trio.sleep(_RECHECK_SECONDS)  # an idle lease here is the better offer
        while True:
            await changes.until(lambda: lease.state is LeaseState.WAITING and self._is_stuck(lease))
            question = m.AwaitBetterNode(self._node.ref.id, request.job_id, request.demand)
            node = await self._directory.call_gcs(question)
            if lease.state is LeaseState.WAITING:
                self.table.refuse(lease, node)
                self.changes.notify()
                return node

    def _is_stuck(self, lease: Lease) -> bool:
        demand = lease.request.demand
        return not self.is_open or all(
            one.is_short_of(demand.shape) for one in self.table.ledgers_for(demand)
        )

    async def _await_other_nodes(self) -> None:
        await self._directory.call_gcs(m.AwaitOtherNodes())
        self.is_alone = False
        for lease in self._lease_changes:
            if self.table.ledgers_for(lease.request.demand):  # the others are looking already
                self._start_looking_elsewhere(lease)
        self.changes.notify()

    def _report_backlog(self, report: m.ReportBacklog) -> None:
        if lease := self.table.find(report.lease_id):
            lease.backlog = report.count
            self.changes.notify()

    def _cancel(self, request: m.CancelWorkerLease) -> bool:
        granted = self.table.cancel(request.lease_id)
        self.reschedule()
        return granted

    def _return(self, request: m.ReturnWorkerLease | m.AbortWorkerLease) -> m.LeaseOutcome:
        if lease := self.table.active.get(request.lease_id):
            self.table.revoke(lease)
            self.reschedule()
            return m.LeaseOutcome(lease.started)
        ended = self.table.ended.get(request.lease_id)
        return ended[1] if ended else m.LeaseOutcome(None)

    async def _await_revocation(self, request: m.AwaitLeaseRevoked) -> None:
        await self.changes.until(lambda: not self._is_granted(request.lease_id))

    async def _abort(self, request: m.AbortWorkerLease) -> m.LeaseOutcome:
        outcome = self._return(request)
        lease = self.table.active.get(request.lease_id)
        # After the revocation only the last task that started can be running, so no other is hit.
        if lease and lease.worker and request.index in (None, lease.started - 1):
            worker = lease.worker
            self._pool.end(worker, request.cause, 0)
            return m.LeaseOutcome(lease.started, await self._pool.death(worker.id))
        return outcome

    def _register_worker(self, request: m.RegisterWorker) -> None:
        worker = self._pool.workers.get(request.worker.id)
        if worker and worker.state is WorkerState.STARTING:
            worker.peer = request.worker
            self.table.worker_ready(worker, trio.current_time())
            self.reschedule()

    def _setup_failed(self, report: m.ReportFailedSetup) -> None:
        if worker := self._pool.workers.get(report.worker_id):
            self._pool.end(worker, "setup_failed", 0)
            self.drop(lambda lease: lease.worker is worker, m.LeaseDenied(report.reason, "setup_failed"))

    def _report_worker(self, report: m.ReportWorker) -> tuple[str, ...]:
        worker = self._pool.workers.get(report.worker_id)
        if worker is None or report.sequence <= worker.report_sequence:
            return ()
        worker.report_sequence = report.sequence
        worker.retired = worker.retired or report.retired
        if (lease := self.table.by_worker.get(worker)) and lease.answer:
            self.table.worker_blocked(worker, report.blocked and worker.process.claims.read().running)
            if lease.state is LeaseState.REVOKED or worker.retired:
                self.table.revoke(lease)
        if report.retired and worker.state is WorkerState.IDLE:
            self._loop.spawn(self._offer_retirement, worker, self._kill_timeout)
        self.reschedule()
        return tuple(lease_id for lease_id in report.leases if not self._is_granted(lease_id))

    def _is_granted(self, lease_id: str) -> bool:
        lease = self.table.active.get(lease_id)
        return lease is not None and lease.state is LeaseState.GRANTED

    async def _recheck(self) -> None:
        await trio.sleep(_RECHECK_SECONDS)
        self._recheck_is_due = False
        self.reschedule()

    async def _trim_idle_workers(self) -> None:
        """Keep an idle worker for each CPU, and let the others go unless they own something."""
        keep = max(1, self._node.resources.get("CPU", 0) // UNIT)
        while True:
            await trio.sleep(_TRIM_SECONDS)
            usable = [worker for worker in self.table.idle if not worker.retired]
            surplus = [worker for worker in self.table.idle if worker.retired] + usable[:-keep]
            if not surplus:
                break
            for worker in surplus:
                worker.idle_rounds += 1
                if worker.idle_rounds == _IDLE_ROUNDS:
                    self._loop.spawn(self._offer_retirement, worker, self._kill_timeout)
        self._is_trimming = False

    async def _offer_retirement(self, worker: Worker, seconds: float) -> None:
        if worker not in self.table.idle:
            return
        del self.table.idle[worker]  # or it could take on work between its answer and its exit
        agreed: bool | Death = False
        with trio.move_on_after(seconds):
            agreed = await self._pool.call(worker, m.OfferRetirement())
        if agreed is True:
            self._pool.end(worker, "idle", seconds)
        elif worker.state is WorkerState.IDLE:
            worker.idle_rounds = 0
            self.table.idle[worker] = None
            self.reschedule()
