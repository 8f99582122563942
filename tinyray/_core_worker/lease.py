"""A lease that this process holds: the tasks sent under it, and what becomes of them when it ends."""

from __future__ import annotations

from collections.abc import Callable

import trio

from tinyray._boundary import commit
from tinyray._core_worker.identity import Identity
from tinyray._core_worker.links import BROKE, Link
from tinyray._core_worker.task import Plan, Task
from tinyray._core_worker.task_manager import TaskManager, split_overdue
from tinyray._model.death import MEMORY_CAUSES, Death
from tinyray._objects.serialization import dump_error
from tinyray._wire import messages as m
from tinyray._wire.calls import LEASE, LeaseTerms
from tinyray._wire.directory import Directory, NodeDied
from tinyray._wire.waits import race
from tinyray.exceptions import NodeDiedError, OutOfMemoryError, WorkerCrashedError

_WATCH_DELAY_SECONDS = 0.1
_ERRORS: dict[object, type[Exception]] = {
    "node_died": NodeDiedError,
    **dict.fromkeys(MEMORY_CAUSES, OutOfMemoryError),
}


class Lease:
    def __init__(
        self,
        lease_id: str,
        link: Link,
        terms: LeaseTerms,
        me: Identity,
        directory: Directory,
        manager: TaskManager,
        open_leases: list[Lease],
        pump: Callable[[], None],
    ) -> None:
        """It is in `open_leases` for as long as it takes tasks. `pump` sends those that it gave back."""
        self.id = lease_id
        self.link = link
        self.generation = terms.generation
        self.node = link.worker.node
        self.tasks: dict[int, Task] = {}  # by ticket
        self.is_open = True
        self.runs_short_tasks = False
        self.idle_ticks = 0
        self.running_ticks = 0  # of its first task
        self._first_ticket = link.next_ticket
        self._me = me
        self._directory = directory
        self._manager = manager
        self._open_leases = open_leases
        self._pump = pump
        self._was_taken = False  # the raylet has revoked it, so there is nothing to return
        if link.lease:  # the raylet took that one back, or it would not have granted this one
            link.lease.close(was_taken=True)
        link.lease = self
        open_leases.append(self)
        link.channel.send((LEASE, terms))

    @property
    def is_used(self) -> bool:
        return self.link.next_ticket > self._first_ticket

    @property
    def last_task(self) -> Task:
        return next(reversed(self.tasks.values()))

    def index_of(self, task: Task) -> int:
        return task.ticket - self._first_ticket

    def is_first(self, task: Task) -> bool:
        return next(iter(self.tasks)) == task.ticket

    def send(self, tasks: list[Task]) -> None:
        self.link.send(tasks)
        self.idle_ticks = 0
        for task in tasks:
            task.lease = self
            self.tasks[task.ticket] = task

    def answered(self, task: Task, seconds: float, is_over: int) -> None:
        del self.tasks[task.ticket]
        task.lease = None
        self.running_ticks = 0
        if seconds and (code := task.plan.code):
            code.seconds = seconds if code.seconds is None else 0.8 * code.seconds + 0.2 * seconds
        if is_over:
            self.close(was_taken=True)
            unstarted = [later for later in self.tasks.values() if later.ticket > task.ticket]
            self._manager.requeue(self.link.withdraw(unstarted))
        if not self.is_open:
            self.link.changes.notify()

    def close(self, *, was_taken: bool = False) -> None:
        """Send no more. `hold` then returns the lease, and takes back the tasks that had not started."""
        self._was_taken |= was_taken
        if self.is_open:
            self.is_open = False
            self._open_leases.remove(self)
            self.link.changes.notify()

    async def hold(self) -> None:
        with trio.move_on_after(_WATCH_DELAY_SECONDS):  # many leases end too soon to be worth a watch
            await self.link.changes.until(lambda: self.link.is_closed or not self.is_open)
        if (self._was_taken and not self.tasks) or self._me.ended:  # its raylet clears up after it
            return
        try:
            await race(self._serve, self._watch)
        except NodeDied as lost:
            await self.link.hang_up()
            self._lose(m.LeaseOutcome(None, lost.death))

    async def _serve(self) -> None:
        link, directory = self.link, self._directory
        await link.changes.until(lambda: link.is_closed or not self.is_open)
        if self._was_taken and not self.tasks:
            return
        if not link.is_closed:
            outcome = await directory.call_node(self.node, m.ReturnWorkerLease(self.id))
            with commit:
                self._take_back_unstarted(outcome)
                self._pump()
            await link.changes.until(lambda: link.is_closed or not self.tasks)
            if not self.tasks:
                return
        with commit:
            self.close()
        # The worker may have outlived its socket. The raylet kills it, so that no task runs twice at once.
        self._lose(await directory.call_node(self.node, m.AbortWorkerLease(self.id, "crashed")))

    async def _watch(self) -> None:
        """Learn from the raylet that the lease is revoked, and then that the worker has died.

        The worker cannot say so itself, since it may be busy with a task of its next holder. A death also
        revokes the lease, so there is no need to watch for one before that.
        """
        if self.is_open:
            await self._directory.call_node(self.node, m.AwaitLeaseRevoked(self.id))
            with commit:
                self.close(was_taken=True)
        await trio.sleep(_WATCH_DELAY_SECONDS)
        await self._directory.call_node(self.node, m.AwaitWorkerExit(self.link.worker.id))
        await self.link.hang_up()
        await trio.sleep_forever()

    def _take_back_unstarted(self, outcome: m.LeaseOutcome) -> None:
        if outcome.started is not None:
            unstarted = [task for task in self.tasks.values() if self.index_of(task) >= outcome.started]
            self._manager.requeue(self.link.withdraw(unstarted))

    def _lose(self, outcome: m.LeaseOutcome) -> None:
        with commit:
            self.close()
            self._take_back_unstarted(outcome)
            reason = f"its worker (pid {self.link.worker.pid}) was lost: {outcome.death or BROKE}"
            overdue, others = split_overdue(self.link.lose(self.tasks.values()), outcome.death)
            self._manager.time_out(overdue, outcome.death)
            for task in reversed(others):
                task.plan = _with_retries_after(outcome.death, task.plan)
                self._manager.retry_or_fail([task], dump_error(self._describe(task, outcome.death)), reason)
            self._pump()

    def _describe(self, task: Task, death: Death | None) -> Exception:
        return _ERRORS.get(death and death.cause, WorkerCrashedError)(
            f"task {task.plan.spec.name} lost its worker (pid {self.link.worker.pid}) on attempt "
            f"{task.attempt + 1}, its last: {death or BROKE}"
        )


def _with_retries_after(death: Death | None, plan: Plan) -> Plan:
    if death and death.cause == "out_of_memory":
        return Plan(plan.spec, 0, plan.code)
    if death and death.cause == "preempted" and plan.max_retries > 0:
        return Plan(plan.spec, plan.max_retries + 1, plan.code)
    return plan
