"""Which request gets which worker and resources, and when a lease is taken back. It does no I/O."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import Counter
from collections.abc import Callable

from tinyray._model.death import Cause
from tinyray._model.members import JobInfo, NodeInfo, NodeRef
from tinyray._model.recent import Recent
from tinyray._model.resources import (
    NODE_ID_LABEL,
    Amounts,
    Demand,
    GroupSlot,
    LabelTest,
    Selector,
    Shape,
    WorkerKind,
    fits,
)
from tinyray._model.waiting import Queue, WaitingQueues
from tinyray._raylet.lease import Answer, Lease, LeaseState, NoWorker, Obstacle, Shortage
from tinyray._raylet.ledger import Ledger
from tinyray._raylet.workers import Worker, WorkerState
from tinyray._wire import messages as m
from tinyray._wire.calls import LeaseTerms

_MAX_STARTING_WORKERS = 8
_MAX_START_FAILURES = 3
_SPARE_WORKERS = 2
_TURN_SECONDS = 0.05  # how long a busy lease is safe from other work that wants its resources
_FIRST_TASK_SECONDS = 0.5  # how long an unused one is, so that its first task has time to arrive

_S = LeaseState
CANCELLED = m.LeaseDenied("the request was cancelled")
GROUP_REMOVED = m.LeaseDenied("", "group_removed")


class LeaseTable:
    def __init__(self, node: NodeInfo, start_worker: Callable[[JobInfo, Demand, WorkerKind], Worker]) -> None:
        self.ledger = Ledger(node.resources)
        self.bundles: dict[str, dict[int, Ledger]] = {}  # by group and index
        self.waiting: dict[str, Lease] = {}
        self.active: dict[str, Lease] = {}
        self.by_worker: dict[Worker, Lease] = {}
        self.idle: dict[Worker, None] = {}
        self.task_limits: dict[Demand, int] = {}  # after a memory kill: the most tasks that may run at once
        # A cancel can overtake its request, and any request can be repeated after its lease has ended.
        self.ended: Recent[str, tuple[Answer, m.LeaseOutcome]] = Recent()
        self._labels = node.labels
        self._only_here = ((LabelTest(NODE_ID_LABEL, (node.ref.id,)),),)
        self._start_worker = start_worker
        self._starting: dict[Worker, None] = {}
        self._queues = WaitingQueues(Lease.rank)
        self._arrivals = itertools.count()
        self._granted_to_tasks: dict[Lease, None] = {}

    def find(self, lease_id: str) -> Lease | None:
        return self.waiting.get(lease_id) or self.active.get(lease_id)

    def hosts_actor(self, worker: Worker) -> bool:
        return worker in self.by_worker and self.by_worker[worker].request.actor is not None

    def add(self, lease: Lease) -> None:
        lease.arrival = next(self._arrivals)
        self.waiting[lease.request.lease_id] = lease
        self._queues.add(lease)
        if self.has_lost_its_bundle(lease):
            self.refuse(lease, GROUP_REMOVED)

    def ledgers_for(self, demand: Demand) -> list[Ledger]:
        """Those that could meet it if they were unused."""
        if not demand.allows(self._labels):
            return []
        return [ledger for ledger in self._ledgers(demand.group) if fits(demand.shape, ledger.total)]

    def has_lost_its_bundle(self, lease: Lease) -> bool:
        """The GCS sends work only to bundles that are placed for good, which go only with their group."""
        if lease.allocation:
            return lease.allocation.ledger.is_closed
        return lease.request.demand.group is not None and lease.request.demand.group.id not in self.bundles

    def take_back_idle(self, shape: Shape) -> None:
        """Revoke idle leases until the node has room for `shape`, or none is left."""
        for lease in self.idle_leases() if self.ledger.is_short_of(shape) else ():
            if lease.allocation and lease.allocation.ledger is self.ledger and self.ledger.is_short_of(shape):
                self.revoke(lease)

    def cancel(self, lease_id: str) -> bool:
        """Say whether it is too late, because the lease is granted."""
        lease = self.find(lease_id)
        if lease is None:
            if lease_id not in self.ended:
                self.ended[lease_id] = CANCELLED, m.LeaseOutcome(0)
        elif lease.answer is None:
            self.refuse(lease, CANCELLED)
        return lease is not None and lease.state is not _S.ENDED

    def refuse(self, lease: Lease, answer: NodeRef | m.LeaseDenied) -> None:
        lease.answer = answer
        self._end(lease)
        lease.on_change(lease)

    def revoke(self, lease: Lease) -> None:
        """Let no further task start, and end the lease if none is running."""
        worker = lease.worker
        assert worker is not None
        if lease.state is _S.GRANTED:
            lease.move_to(_S.REVOKED)
            self._granted_to_tasks.pop(lease, None)
            lease.started = worker.process.claims.revoke().started - lease.finished_before
        is_free = worker.state is not WorkerState.EXITING and not (lease.request.actor and worker.used)
        if worker.death or (is_free and not worker.process.claims.read().running):
            self._end(lease)

    def worker_ready(self, worker: Worker, now: float) -> None:
        del self._starting[worker]
        worker.move_to(WorkerState.IDLE)
        if lease := self.by_worker.get(worker):
            self._grant(lease, now)
        else:
            self.idle[worker] = None

    def worker_blocked(self, worker: Worker, blocked: bool) -> None:
        wanted = WorkerState.BLOCKED if blocked else WorkerState.BUSY
        if worker.state in (WorkerState.BUSY, WorkerState.BLOCKED) and worker.state is not wanted:
            allocation = self.by_worker[worker].allocation
            assert allocation is not None
            worker.move_to(wanted)
            allocation.ledger.lend_cpu(allocation, blocked)

    def worker_gone(self, worker: Worker) -> None:
        self._starting.pop(worker, None)
        self.idle.pop(worker, None)
        if lease := self.by_worker.get(worker):
            if lease.state is _S.RESERVED and worker.death and worker.death.cause == "setup_failed":
                self.refuse(lease, m.LeaseDenied("it took longer than setup_timeout_seconds", "setup_failed"))
            elif lease.state is _S.RESERVED:
                self._start_failed(lease, str(worker.death))
            else:
                self.revoke(lease)

    def start_spares(self, like: Lease) -> None:
        """Start workers for the next such requests. Two, since a start takes longer than a short life."""
        spares = sum(self._suits(worker, like) for worker in (*self.idle, *self._starting))
        with contextlib.suppress(OSError):
            for _ in range(_SPARE_WORKERS - spares):
                self._starting[self._start_worker(like.job, like.request.demand, like.worker_kind)] = None

    def schedule(self, now: float) -> bool:
        """Grant what can be granted. Say whether time alone could let more be."""
        while True:
            movable = self._queues.take_while(self._may_move)
            stuck = [(lease, lack) for lease in movable if (lack := self._try_reserve(lease, now))]
            for lease, (obstacle, amount) in stuck:
                self._queues.add(lease, obstacle, amount)
                if isinstance(obstacle, Shortage):
                    lease.on_change(lease)
            before = len(self.active)
            short = [queue for queue in self._queues.queues.values() if isinstance(queue.obstacle, Shortage)]
            spared = [self._reclaim_for(queue.items, now) for queue in short]
            if len(self.active) == before:
                return any(spared)

    def available(self) -> dict[Ledger, Amounts]:
        """Of the node, and of each bundle that is in use. An idle lease can be taken back, so it is free."""
        in_use = (lease.allocation.ledger for lease in self.active.values() if lease.allocation)
        free = {ledger: dict(ledger.available) for ledger in dict.fromkeys((self.ledger, *in_use))}
        for lease in self.idle_leases():
            held = lease.allocation
            assert held is not None
            for name, amount in held.shape:
                free[held.ledger][name] += 0 if name == "CPU" and held.cpu_is_lent else amount
        return free

    def demand(self) -> tuple[tuple[Shape, tuple[Selector, ...], int], ...]:
        counts: Counter[tuple[Shape, tuple[Selector, ...]]] = Counter()
        for lease in self.waiting.values():
            demand = lease.request.demand
            if not demand.group:  # more nodes would not help it
                selectors = self._only_here if lease.request.pinned else demand.selectors
                counts[demand.shape, selectors] += 1 + lease.backlog
        return tuple((*need, count) for need, count in counts.items())

    def _ledgers(self, group: GroupSlot | None) -> list[Ledger]:
        if group is None:
            return [self.ledger]
        bundles = self.bundles.get(group.id, {})
        if group.index >= 0:
            return [bundles[group.index]] if group.index in bundles else []
        return list(bundles.values())

    def _may_move(self, queue: Queue[Lease]) -> bool:
        obstacle, first = queue.obstacle, queue.items[0]
        if isinstance(obstacle, Shortage):
            ledgers = self._ledgers(obstacle.group)
            return any(ledger.available.get(obstacle.name, 0) >= queue.least for ledger in ledgers)
        if isinstance(obstacle, Demand):
            return not self._is_held_back(first)
        return obstacle is None or self._may_start_worker(first) or self._idle_worker(first) is not None

    def _is_held_back(self, lease: Lease) -> bool:
        if not (self.task_limits and lease.request.holder):
            return False
        tasks = (worker for worker, other in self.by_worker.items() if other.request.holder)
        running = sum(worker.state is not WorkerState.BLOCKED for worker in tasks)
        return running >= self.task_limits.get(lease.request.demand, math.inf)

    def _idle_worker(self, lease: Lease) -> Worker | None:
        if lease.allocation is None and "GPU" in dict(lease.request.demand.shape):
            return None  # which one suits depends on the devices that it gets
        return next((worker for worker in reversed(self.idle) if self._suits(worker, lease)), None)

    def _may_start_worker(self, lease: Lease) -> bool:
        """The limit is by environment, so that a slow set-up holds up no other work."""
        environment = lease.request.demand.environment
        return sum(other.kind.environment == environment for other in self._starting) < _MAX_STARTING_WORKERS

    def _try_reserve(self, lease: Lease, now: float) -> tuple[Obstacle, int] | None:
        """Return what it has to queue for, if anything, and the amount that it needs of that."""
        demand = lease.request.demand
        ledgers = self.ledgers_for(demand)
        if not (ledgers or demand.group):
            return None  # it can never run here
        ledger = next((ledger for ledger in ledgers if not ledger.is_short_of(demand.shape)), None)
        if ledger is None:
            lacking = (need for need in demand.shape if not any(fits((need,), o.available) for o in ledgers))
            name, amount = next(lacking, ("", 0))  # if no one resource is to blame, it is tried every time
            return Shortage(demand.group, name), amount
        if self._is_held_back(lease):
            return demand, 0
        worker = self._idle_worker(lease)
        if worker is None and not self._may_start_worker(lease):
            return NoWorker(lease.job.id, demand.worker_kind, lease.request.actor is not None), 0
        lease.allocation = ledger.acquire(demand.shape)
        lease.move_to(_S.RESERVED)
        self.active[lease.request.lease_id] = self.waiting.pop(lease.request.lease_id)
        try:
            if lease.worker_kind.gpu_ids:
                worker = self._idle_worker(lease)
            worker = worker or self._starting_worker(lease)
        except OSError as error:
            lease.start_failures = _MAX_START_FAILURES
            self._start_failed(lease, str(error))
            return None
        lease.worker, self.by_worker[worker] = worker, lease
        if worker in self.idle:
            del self.idle[worker]
            self._grant(lease, now)
        return None

    def _starting_worker(self, lease: Lease) -> Worker:
        worker = next((worker for worker in self._starting if self._suits(worker, lease)), None)
        worker = worker or self._start_worker(lease.job, lease.request.demand, lease.worker_kind)
        self._starting[worker] = None
        return worker

    def _start_failed(self, lease: Lease, reason: str) -> None:
        lease.start_failures += 1
        if lease.start_failures >= _MAX_START_FAILURES:
            cause: Cause = "setup_failed" if lease.request.demand.environment else "crashed"
            self.refuse(lease, m.LeaseDenied(f"a worker could not start: {reason}", cause))
        else:
            self._give_back(lease)
            lease.move_to(_S.WAITING)
            self.waiting[lease.request.lease_id] = self.active.pop(lease.request.lease_id)
            self._queues.add(lease)

    def _grant(self, lease: Lease, now: float) -> None:
        worker, allocation = lease.worker, lease.allocation
        assert worker is not None and worker.peer is not None and allocation is not None
        lease.move_to(_S.GRANTED)
        if lease.request.holder:
            self._granted_to_tasks[lease] = None
        worker.move_to(WorkerState.BUSY)
        worker.used = worker.used or lease.request.actor is None
        tally = worker.process.claims.read()
        lease.granted_at, lease.finished_before = now, tally.finished
        request = lease.request
        terms = LeaseTerms(
            tally.generation, allocation.shape, allocation.gpu_ids, request.depth, request.demand.group
        )
        lease.answer = m.LeaseGrant(worker.peer, terms)
        lease.on_change(lease)

    def _reclaim_for(self, waiting: list[Lease], now: float) -> bool:
        """Revoke others' leases that stand in the way. Say whether some were spared for being young."""
        demand = waiting[0].request.demand
        shortages = {ledger: ledger.shortages(demand.shape) for ledger in self.ledgers_for(demand)}
        spared = False
        for lease in list(self._granted_to_tasks):
            assert lease.worker is not None and lease.allocation is not None
            lent = "CPU" if lease.allocation.cpu_is_lent else None
            wanted = shortages.get(lease.allocation.ledger, ())
            in_the_way = any(name in wanted and name != lent for name, _ in lease.allocation.shape)
            if in_the_way and any(other.competes_with(lease) for other in waiting):
                tally = lease.worker.process.claims.read()
                is_used = tally.started > lease.finished_before
                safe_for = _TURN_SECONDS if tally.running else 0 if is_used else _FIRST_TASK_SECONDS
                if now - lease.granted_at < safe_for:
                    spared = True
                    continue
                self.revoke(lease)
                if lease.state is _S.ENDED:
                    break  # that may be enough
        return spared

    def idle_leases(self) -> list[Lease]:
        tallies = {
            lease: lease.worker.process.claims.read() for lease in self._granted_to_tasks if lease.worker
        }
        return [lease for lease, t in tallies.items() if not t.running and t.finished > lease.finished_before]

    def _end(self, lease: Lease) -> None:
        assert lease.answer is not None
        lease_id = lease.request.lease_id
        del (self.waiting if lease.state is _S.WAITING else self.active)[lease_id]
        self._queues.discard(lease)
        lease.move_to(_S.ENDED)
        death = lease.worker.death if lease.worker else None
        self.ended[lease_id] = lease.answer, m.LeaseOutcome(lease.started, death)
        self._give_back(lease)

    def _give_back(self, lease: Lease) -> None:
        if lease.allocation:
            lease.allocation.ledger.release(lease.allocation)
        if worker := lease.worker:
            del self.by_worker[worker]
            if worker.state in (WorkerState.BUSY, WorkerState.BLOCKED):
                worker.move_to(WorkerState.IDLE)
                worker.idle_rounds = 0
                self.idle[worker] = None
        lease.allocation = lease.worker = None

    def _suits(self, worker: Worker, lease: Lease) -> bool:
        is_taken = worker in self.by_worker or worker.retired or worker.order
        is_alike = worker.job.id == lease.job.id and worker.kind == lease.worker_kind
        if is_taken or not is_alike or (worker.used and lease.request.actor):
            return False
        # Under `max_memory`, what earlier tasks left behind must not count against this one.
        return not (worker.kind.max_memory and worker.process.claims.read().started)
