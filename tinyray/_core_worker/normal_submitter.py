"""Tasks with one demand, and the leases that they share.

Only tasks that have proved short are pipelined, a few milliseconds' worth to a lease. One that is still
waiting behind another after a tick is taken back, so a surprisingly long task holds up nothing.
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

_TICK_SECONDS = 0.025
_IDLE_TICKS = 8
_PIPELINE_SECONDS = 0.003
_PIPELINE_TASKS = 128
_MAX_SEARCHES = 8
_REDIAL_SECONDS = 0.01


@dataclass(eq=False)
class _Search:
    seeker: LeaseSeeker
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    reported: tuple[str, int] | None = None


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
        self._was_used = False
        self._is_held_off = False  # from searching
        self._most_wanted = 0  # searches, since the last tick

    def add(self, task: Task) -> None:
        if task.state is not QUEUED:
            return
        waiting = self.waiting
        if not waiting:
            for lease in self.leases:
                if not lease.tasks:
                    self._start(lease, task)
                    self._keep_ticking()
                    return
        waiting.append(task)
        self._was_used = True
        if len(waiting) <= _MAX_SEARCHES or len(waiting) % _PIPELINE_TASKS == 1:
            self._search_for_leases()
        if not self._is_ticking:
            self._keep_ticking()

    def unblock(self, task: Task) -> None:
        self.waiting.append(task)
        self._feed_idle_leases()
        self._search_for_leases()
        self._keep_ticking()

    def put_back(self, tasks: Sequence[Task]) -> None:
        self.waiting.extendleft(reversed(tasks))

    def pump(self) -> None:
        if self._demand.spread:  # a lease serves one task, so that the GCS chooses a node for each
            for lease in [lease for lease in self.leases if lease.is_used and not lease.tasks]:
                lease.close()
        if self.waiting:
            self._feed_idle_leases()
            share = -(-len(self.waiting) // max(1, len(self.leases)))
            for lease in self.leases:
                if lease.runs_short_tasks and len(lease.tasks) <= _PIPELINE_TASKS // 2:
                    self._pipeline(lease, share)
            self._search_for_leases()
        self._keep_ticking()

    def _feed_idle_leases(self) -> None:
        for lease in self.leases:
            while self.waiting and not lease.tasks:
                if (task := self.waiting.popleft()).state is QUEUED:
                    self._start(lease, task)

    def _start(self, lease: Lease, task: Task) -> None:
        lease.runs_short_tasks = _room_in_pipeline(task) > 1 and not self._demand.spread
        lease.send([task])

    def _pipeline(self, lease: Lease, share: int) -> None:
        waiting = self.waiting
        batch: list[Task] = []
        plan, room = None, 0
        while waiting and len(batch) < share:
            task = waiting[0]
            if task.plan is not plan:
                plan, room = task.plan, _room_in_pipeline(task) - len(lease.tasks)
                if plan.max_retries == 0 and lease.node != self._me.node.ref:
                    break  # were that host lost, nobody could tell that this task had not started
            if len(batch) >= room:
                break
            if waiting.popleft().state is QUEUED:
                batch.append(task)
        if batch:
            lease.send(batch)

    def _search_for_leases(self) -> None:
        if not self.waiting or self._is_held_off:
            return
        room = _room_in_pipeline(self.waiting[-1])
        if room > 1:  # a lease costs more than a pipeline full of such tasks
            served = sum(lease.runs_short_tasks for lease in self.leases)
            wanted = -(-len(self.waiting) // room) - served
        else:
            wanted = len(self.waiting)
        wanted = min(wanted, max(2, len(self.leases)), _MAX_SEARCHES)
        self._most_wanted = max(self._most_wanted, wanted)
        code = self.waiting[-1].plan.code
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
                # If a worker could not start, those that this queue has, or is about to have, may do.
                self._is_held_off = answer.cause == "crashed" and bool(self.leases or self._searches)
                if not self._is_held_off:
                    self._fail_waiting(_explain(answer))
            elif answer and link and self.waiting and not link.is_past(answer.terms):
                parts = self._me, self._directory, self._manager
                lease = Lease(seeker.lease_id, link, answer.terms, *parts, self.leases, self.pump)
            self.pump()
        await (lease.hold() if lease else seeker.withdraw())

    def _fail_waiting(self, error: Exception) -> None:
        failure = dump_error(error)
        while self.waiting:
            self._manager.settle(self.waiting.popleft(), failure.replace())

    def _keep_ticking(self) -> None:
        self._was_used = True
        if not self._is_ticking:
            self._is_ticking = True
            self._loop.spawn(self._tick_while_needed)

    async def _tick_while_needed(self) -> None:
        quiet_ticks = 0
        for tick in itertools.count(1):
            await trio.sleep(_TICK_SECONDS)
            with commit:
                quiet_ticks = 0 if self._was_used else quiet_ticks + 1
                self._was_used = False
                self._review_leases()
                self._review_searches()
                # Then only an answer can change anything. A program may have thousands of such demands.
                is_asking = not (self.leases or self._is_held_off) and len(self.waiting) == len(
                    self._searches
                )
                if is_asking or quiet_ticks or tick % _IDLE_TICKS == 0:
                    self._report_backlog()
                if is_asking or (
                    quiet_ticks > _IDLE_TICKS and all(len(lease.tasks) == 1 for lease in self.leases)
                ):
                    self._is_ticking = False
                    return

    def _review_leases(self) -> None:
        if not self.waiting and any(len(lease.tasks) > 1 for lease in self.leases):
            self._links.network.catch_up()  # a reply that nobody has read is no stall
        for lease in list(self.leases):
            tickets = iter(lease.tasks)
            first = next(tickets, None)
            lease.idle_ticks = lease.idle_ticks + 1 if first is None else 0
            if first is not None and first < lease.ticket_at_last_tick:
                lease.runs_short_tasks = False
            is_stalled = next(tickets, lease.ticket_at_last_tick) < lease.ticket_at_last_tick
            lease.stalled_ticks = lease.stalled_ticks + 1 if is_stalled else 0
            lease.ticket_at_last_tick = lease.link.next_ticket
            # While tasks wait here no CPU is free, so then there is less hurry.
            if lease.stalled_ticks >= (_IDLE_TICKS if self.waiting else 1):
                for task in lease.tasks.values():
                    assert task.plan.code is not None
                    task.plan.code.seconds = None
                lease.close()
            elif lease.idle_ticks >= _IDLE_TICKS:
                lease.close()

    def _review_searches(self) -> None:
        while self.waiting and self.waiting[0].state is not QUEUED:
            self.waiting.popleft()
        if self.leases or not self._searches:
            self._is_held_off = False
        self._search_for_leases()
        # Between two bursts, cancelling and asking again would cost more than the tasks do.
        for search in self._searches[max(len(self.waiting), self._most_wanted) :]:
            search.scope.cancel()
        self._most_wanted = 0

    def _report_backlog(self) -> None:
        """Requests are few, so the first stands in for the tasks that have none."""
        if self._searches and (search := self._searches[0]).seeker.node:
            report = (search.seeker.lease_id, max(0, len(self.waiting) - len(self._searches)))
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


def _room_in_pipeline(task: Task) -> int:
    seconds = task.plan.code and task.plan.code.seconds
    return min(_PIPELINE_TASKS, int(_PIPELINE_SECONDS / seconds)) if seconds else 0
