"""A lease that this client holds: the tasks sent under it, and what becomes of them when it ends."""

from __future__ import annotations

from typing import TYPE_CHECKING

import trio

from tinyray._core_worker.links import Link
from tinyray._core_worker.tasks import Task
from tinyray._model.death import Death
from tinyray._objects.serialization import dump_error
from tinyray._wire import messages as m
from tinyray._wire.calls import LEASE, LeaseTerms
from tinyray._wire.directory import NodeDied
from tinyray._wire.waits import race
from tinyray.exceptions import NodeDiedError, WorkerCrashedError

if TYPE_CHECKING:
    from tinyray._core_worker.client import Client
    from tinyray._core_worker.task_queue import TaskQueue

_WATCH_DELAY_SECONDS = 0.1


class Lease:
    """Call the constructor and the plain public methods under the guard."""

    def __init__(
        self, client: Client, queue: TaskQueue, lease_id: str, link: Link, terms: LeaseTerms
    ) -> None:
        self.id = lease_id
        self.link = link
        self.generation = terms.generation
        self.node = link.worker.node
        self.tasks: dict[int, Task] = {}  # by ticket
        self.is_open = True
        self.runs_short_tasks = False
        self.idle_ticks = self.stalled_ticks = 0
        self.ticket_at_last_tick = self._first_ticket = link.next_ticket
        self._client = client
        self._queue = queue
        self._was_taken = False  # by the raylet, so that there is nothing to return
        if link.lease:  # the raylet took that one back, or it would not have granted this one
            link.lease._was_taken = True
            link.lease.close()
        link.lease = self
        link.channel.send((LEASE, terms))

    @property
    def is_used(self) -> bool:
        return self.link.next_ticket > self._first_ticket

    def index_of(self, task: Task) -> int:
        return task.ticket - self._first_ticket

    def send(self, tasks: list[Task]) -> None:
        self.link.send(tasks)
        self.idle_ticks = 0
        for task in tasks:
            task.lease = self
            self.tasks[task.ticket] = task

    def answered(self, task: Task, seconds: float, is_over: int) -> None:
        del self.tasks[task.ticket]
        task.lease = None
        if seconds and (code := task.plan.code):
            code.seconds = seconds if code.seconds is None else 0.8 * code.seconds + 0.2 * seconds
        if is_over:
            self._was_taken = True
            self.close()
            unstarted = [later for later in self.tasks.values() if later.ticket > task.ticket]
            self._client.tasks.requeue(self.link.withdraw(unstarted))
        if not self.is_open:
            self.link.changes.notify()

    def close(self) -> None:
        """Send no more. `hold` then returns the lease, and takes back the tasks that had not started."""
        if self.is_open:
            self.is_open = False
            self._queue.leases.remove(self)
            self.link.changes.notify()

    async def hold(self) -> None:
        with trio.move_on_after(_WATCH_DELAY_SECONDS):  # many leases end too soon to be worth a watch
            await self.link.changes.until(lambda: self.link.is_closed or not self.is_open)
        if (self._was_taken and not self.tasks) or self._client.ended:  # its raylet clears up after it
            return
        try:
            await race(self._serve, self._watch_worker, self._watch_raylet)
        except NodeDied as lost:
            await self.link.hang_up()
            self._lose(m.LeaseOutcome(None, lost.death))

    async def _serve(self) -> None:
        link, directory = self.link, self._client.directory
        await link.changes.until(lambda: link.is_closed or not self.is_open)
        if self._was_taken and not self.tasks:
            return
        if not link.is_closed:
            outcome = await directory.call_node(self.node, m.ReturnWorkerLease(self.id))
            with self._client.guard:
                self._take_back_unstarted(outcome)
                self._queue.pump()
            await link.changes.until(lambda: link.is_closed or not self.tasks)
            if not self.tasks:
                return
        with self._client.guard:
            self.close()
        # A closed socket is no death. The raylet makes it one, so that no task runs twice at once.
        self._lose(await directory.call_node(self.node, m.AbortWorkerLease(self.id, "crashed")))

    async def _watch_worker(self) -> None:
        if not self.is_open:
            await trio.sleep(_WATCH_DELAY_SECONDS)
        await self._client.directory.call_node(self.node, m.AwaitWorkerExit(self.link.worker.id))
        await self.link.hang_up()
        await trio.sleep_forever()

    async def _watch_raylet(self) -> None:
        """The worker cannot refuse a task under a revoked lease while it is running its next holder's."""
        if self.is_open:
            await self._client.directory.call_node(self.node, m.AwaitLeaseRevoked(self.id))
            with self._client.guard:
                self.close()
        await trio.sleep_forever()

    def _take_back_unstarted(self, outcome: m.LeaseOutcome) -> None:
        if outcome.started is not None:
            unstarted = [task for task in self.tasks.values() if self.index_of(task) >= outcome.started]
            self._client.tasks.requeue(self.link.withdraw(unstarted))

    def _lose(self, outcome: m.LeaseOutcome) -> None:
        with self._client.guard:
            self.close()
            self._take_back_unstarted(outcome)
            for task in reversed(self.link.lose(self.tasks.values())):
                self._client.tasks.retry_or_fail([task], dump_error(self._describe(task, outcome.death)))
            self._queue.pump()

    def _describe(self, task: Task, death: Death | None) -> Exception:
        kind = NodeDiedError if death and death.cause == "node_died" else WorkerCrashedError
        return kind(
            f"task {task.plan.spec.name} lost its worker (pid {self.link.worker.pid}) on attempt "
            f"{task.attempt + 1}, its last: {death or 'the connection to it broke'}"
        )
