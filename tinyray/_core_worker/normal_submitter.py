"""Tasks with one demand, and the leases that they share.

A task goes to an idle lease, or else waits in the queue. While tasks wait, *searches* ask the raylets for
more leases, and `pipelining.py` sends some of the tasks to busy ones. A *tick* comes every 25 ms while there
is work: it returns idle leases, takes back tasks that are held up, and cancels needless searches.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random

import trio

from tinyray._boundary import commit
from tinyray._core_worker.identity import Identity
from tinyray._core_worker.lease import Lease
from tinyray._core_worker.links import Links
from tinyray._core_worker.pipelining import (
    AHEAD_SHORT_TASKS,
    BATCH_TASKS,
    STALLED_TICKS,
    TICK_SECONDS,
    batch_size,
    held_up,
    out_of_order,
    send_ahead,
    send_batch,
)
from tinyray._core_worker.task import QUEUED, Subject, Task
from tinyray._core_worker.task_manager import TaskManager
from tinyray._model.ids import new_id
from tinyray._model.resources import Demand
from tinyray._objects.serialization import dump_error
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory
from tinyray._wire.leasing import LeaseSeeker
from tinyray._wire.loop import Loop
from tinyray._wire.transport import OutOfDescriptors
from tinyray.exceptions import (
    RaySystemError,
    RuntimeEnvSetupError,
    TaskPlacementGroupRemoved,
    TaskUnschedulableError,
)

_IDLE_TICKS = 8  # after which an idle lease is returned
_STEADY_TICKS = 4  # with no new lease, after which none is expected
_MAX_SEARCHES = 8
_REDIAL_SECONDS = 0.01


@dataclass(eq=False)
class _Search:
    seeker: LeaseSeeker
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    reported: tuple[str, int] | None = None  # the lease id and the backlog that its raylet was last told


class NormalTaskSubmitter:
    def __init__(
        self,
        demand: Demand,
        me: Identity,
        loop: Loop,
        directory: Directory,
        random: Random,
        manager: TaskManager,
        links: Links,
    ) -> None:
        self._demand = demand
        self._me = me
        self._loop = loop
        self._directory = directory
        self._random = random
        self._manager = manager
        self._links = links
        self.in_flight = 0
        self.waiting: deque[Task] = deque()  # a task that is cancelled here is skipped when its turn comes
        self.leases: list[Lease] = []
        self.subject: Subject = demand
        self._searches: list[_Search] = []
        self._is_ticking = False
        self._was_used = False  # since the last tick
        self._is_search_paused = False  # after a worker failed to start
        self._peak_searches = 0  # the most that were wanted since the last tick
        self._sends_ahead = not (me.depth or me.actor or demand.spread)
        self._steady_ticks = 0  # since a lease was granted, or tasks were put back
        self._has_taken_back = False  # since a new task last found an idle lease
        self._sent_singly = 0  # since the caller last waited or paused
        self._last_wait_count = 0
        self._last_closed: Lease | None = None  # to take its tasks back

    def add(self, task: Task) -> None:
        if task.state is not QUEUED:
            return
        waiting = self.waiting
        if not waiting:
            for lease in self.leases:
                if not lease.tasks:
                    self._start(lease, task)
                    self._has_taken_back = False
                    self._keep_ticking()
                    return
        waiting.append(task)
        self._was_used = True
        # Past the first few, a task only joins the queue, unless it is the first of a batch.
        if len(waiting) <= _MAX_SEARCHES or len(waiting) % BATCH_TASKS == 1:
            is_short = batch_size(task) >= _MAX_SEARCHES
            if len(waiting) == 1 and self._may_send_singly():
                self._send_ahead(short_too=True)
            elif not is_short:
                self._send_ahead(short_too=False)
            # A long task is worth a lease of its own. Short ones share a lease for each batch.
            if not is_short or len(waiting) % BATCH_TASKS == 1:
                self._search_for_leases()
        if not self._is_ticking:
            self._keep_ticking()

    def has_backlog(self) -> bool:
        return self._is_ticking and len(self.waiting) > _MAX_SEARCHES

    def _may_send_singly(self) -> bool:
        """Only the first tasks of a run of submissions, since each costs a system call and a wake-up."""
        if self._last_wait_count != self._me.wait_count:
            self._last_wait_count, self._sent_singly = self._me.wait_count, 0
        self._sent_singly += 1
        return self._sent_singly <= AHEAD_SHORT_TASKS * len(self.leases)

    def unblock(self, task: Task) -> None:
        self.waiting.append(task)
        self._feed_idle_leases()
        self._send_ahead(short_too=False)
        self._search_for_leases()
        self._keep_ticking()

    def put_back(self, tasks: Sequence[Task]) -> None:
        waiting, merged = self.waiting, list(tasks)
        last = max(task.id for task in tasks)
        while waiting and waiting[0].id < last:  # they came back from another lease
            merged.append(waiting.popleft())
        waiting.extendleft(sorted(merged, key=lambda task: task.id, reverse=True))
        self._steady_ticks, self._has_taken_back = 0, True

    def pump(self) -> None:
        if self._demand.spread:  # a lease serves one task, so that the GCS chooses a node for each
            for lease in [lease for lease in self.leases if lease.is_used and not lease.tasks]:
                lease.close()
        if self.waiting:
            self._feed_idle_leases()
            share = -(-len(self.waiting) // max(1, len(self.leases)))
            for lease in self.leases:
                if lease.runs_short_tasks and len(lease.tasks) <= BATCH_TASKS // 2:
                    send_batch(self.waiting, lease, share)
            self._send_ahead(short_too=False)
            self._search_for_leases()
        if self.in_flight > 1 and not self.waiting:
            is_taking_back = self._last_closed and len(self._last_closed.tasks) > 1
            if not is_taking_back:
                self._take_back_for_idle_lease()
        self._keep_ticking()

    def _feed_idle_leases(self) -> None:
        for lease in self.leases:
            while self.waiting and not lease.tasks:
                if (task := self.waiting.popleft()).state is QUEUED:
                    self._start(lease, task)

    def _start(self, lease: Lease, task: Task) -> None:
        lease.runs_short_tasks = batch_size(task) > 1 and not self._demand.spread
        lease.send([task])

    def _send_ahead(self, *, short_too: bool) -> None:
        """Only when no further lease is likely to come, since tasks would be taken back for it."""
        if not (self._sends_ahead and self.waiting and self.leases):
            return
        # One for each open lease, and one for each task that is still on a closed lease.
        workers = self.in_flight + sum(1 - len(lease.tasks) for lease in self.leases)
        total = self._me.node.resources
        if self._steady_ticks >= _STEADY_TICKS or (
            not self._has_taken_back
            and any((workers + 1) * amount > total.get(name, 0) for name, amount in self._demand.shape)
        ):
            share = -(-(len(self.waiting) + self.in_flight) // workers)
            send_ahead(self.waiting, self.leases, share, short_too=short_too)

    def _take_back_for_idle_lease(self) -> None:
        if all(lease.tasks for lease in self.leases):
            return
        fullest = max(self.leases, key=held_up)
        if held_up(fullest):
            self._last_closed = fullest
            fullest.close()

    def _count_waiting(self) -> int:
        return len(self.waiting) + sum(map(held_up, self.leases))

    def _search_for_leases(self) -> None:
        if self._is_search_paused or not (wanted := self._count_waiting()):
            return
        last = self.waiting[-1] if self.waiting else max(self.leases, key=held_up).last_task
        if self.waiting and (size := batch_size(last)) > 1:  # a lease costs more than a batch of such tasks
            wanted = -(-wanted // size) - sum(lease.runs_short_tasks for lease in self.leases)
        wanted = min(wanted, max(2, len(self.leases)), _MAX_SEARCHES)  # so the leases at most double
        self._peak_searches = max(self._peak_searches, wanted)
        code = last.plan.code
        while len(self._searches) < wanted and not self._me.ended:
            request = m.RequestWorkerLease(
                new_id(self._random),
                self._me.peer.job_id,
                self._demand.replace(libraries=code.libraries) if code and code.libraries else self._demand,
                holder=self._me.peer,
                depth=self._me.depth,
            )
            self._searches.append(search := _Search(LeaseSeeker(self._directory, request)))
            self._me.lease_requests += 1
            self._loop.spawn(self._search_and_hold, search)

    async def _search_and_hold(self, search: _Search) -> None:
        seeker = search.seeker
        answer = link = lease = None
        with search.scope:
            near = None if self._demand.is_constrained else m.Placement(self._me.node.ref, pinned=False)
            choose = m.ChooseNode(self._demand, self._me.node.ref.id)
            answer = await seeker.seek(lambda: self._directory.call_gcs(choose), near)
            try:
                if isinstance(answer, m.LeaseGrant) and not (link := await self._links.open(answer.worker)):
                    await trio.sleep(_REDIAL_SECONDS)
            except OutOfDescriptors as shortage:
                answer = m.LeaseDenied(str(shortage))
        with commit:
            self._searches.remove(search)
            self._me.lease_requests -= 1
            if isinstance(answer, m.Unschedulable | m.LeaseDenied):
                # A worker that failed to start fails no task while other workers may still run them.
                self._is_search_paused = answer.cause == "crashed" and bool(self.leases or self._searches)
                if not self._is_search_paused:
                    self._fail_waiting(_explain(answer))
                    for stalled in list(filter(held_up, self.leases)):  # their tasks then fail in turn
                        stalled.close()
            elif answer and link and self._count_waiting() and not link.has_newer_lease(answer.terms):
                parts = self._me, self._directory, self._manager
                lease = Lease(seeker.lease_id, link, answer.terms, *parts, self.leases, self.pump)
                self._steady_ticks = 0
            self.pump()
        await (lease.hold() if lease else seeker.withdraw())

    def _fail_waiting(self, error: Exception) -> None:
        failure = dump_error(error)
        while self.waiting:
            self._manager.fail(self.waiting.popleft(), failure)

    def _keep_ticking(self) -> None:
        self._was_used = True
        if not self._is_ticking:
            self._is_ticking = True
            self._loop.spawn(self._tick_while_needed)

    async def _tick_while_needed(self) -> None:
        quiet_ticks = 0
        for tick in itertools.count(1):
            await trio.sleep(TICK_SECONDS)
            with commit:
                quiet_ticks = 0 if self._was_used else quiet_ticks + 1
                self._was_used = False
                if quiet_ticks:
                    self._sent_singly = 0
                self._steady_ticks += 1
                self._review_leases()
                self._send_ahead(short_too=False)
                self._review_searches()
                only_searches = self._only_searches()
                if only_searches or quiet_ticks or tick % _IDLE_TICKS == 0:
                    self._report_backlog()
                only_runs = quiet_ticks > _IDLE_TICKS and all(len(lease.tasks) == 1 for lease in self.leases)
                if only_searches or only_runs:
                    self._is_ticking = False
                    return

    def _only_searches(self) -> bool:
        """It has no lease, and a search for each task. Thousands of demands may, so they must not tick."""
        return not (self.leases or self._is_search_paused) and len(self.waiting) == len(self._searches)

    def _review_leases(self) -> None:
        if any(len(lease.tasks) > 1 for lease in self.leases):
            self._links.network.catch_up()  # a reply that nobody has read is no stall
        for lease in list(self.leases):
            if not lease.tasks:
                lease.idle_ticks += 1
                if lease.idle_ticks >= _IDLE_TICKS:
                    lease.close()
                continue
            lease.running_ticks += 1
            if lease.running_ticks == STALLED_TICKS:  # what passed for short is not, so time it anew
                lease.runs_short_tasks = False
                for task in lease.tasks.values():
                    if task.plan.code and batch_size(task) > 1:
                        task.plan.code.seconds = None
        if not self.waiting:
            self._take_back_for_idle_lease()
        for lease in out_of_order(self.leases):
            lease.close()

    def _review_searches(self) -> None:
        while self.waiting and self.waiting[0].state is not QUEUED:
            self.waiting.popleft()
        if self.leases or not self._searches:
            self._is_search_paused = False
        self._search_for_leases()
        # Between two bursts, cancelling and asking again would cost more than the tasks do.
        for search in self._searches[max(self._count_waiting(), self._peak_searches) :]:
            search.scope.cancel()
        self._peak_searches = 0

    def _report_backlog(self) -> None:
        """Tell the raylet of the first search how many tasks have no search of their own."""
        if self._searches and (search := self._searches[0]).seeker.node:
            report = (search.seeker.lease_id, max(0, self._count_waiting() - len(self._searches)))
            if report != (search.reported or (report[0], 0)):
                search.reported = report
                self._loop.spawn(self._directory.tell_node, search.seeker.node, m.ReportBacklog(*report))


def _explain(refusal: m.Unschedulable | m.LeaseDenied) -> Exception:
    match refusal.cause:
        case "unschedulable":
            return TaskUnschedulableError(f"the task cannot be scheduled: {refusal.reason}")
        case "group_removed":
            return TaskPlacementGroupRemoved("the task cannot run: its placement group has been removed")
        case "setup_failed":
            return RuntimeEnvSetupError(f"Failed to set up the task's runtime_env: {refusal.reason}")
    return RaySystemError(f"the task cannot run: {refusal.reason}")
