"""This process's calls on one actor, in order through restarts. Each concurrency group has its own queue."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Mapping, Sequence

import trio

from tinyray._boundary import commit
from tinyray._core_worker.identity import Identity
from tinyray._core_worker.links import BROKE, Link, Links
from tinyray._core_worker.ref import Ref
from tinyray._core_worker.task import QUEUED, WAITING, Subject, Task
from tinyray._core_worker.task_manager import TaskManager, split_overdue
from tinyray._model.death import MEMORY_CAUSES, Death
from tinyray._model.members import Peer
from tinyray._model.payloads import Failure
from tinyray._model.specs import ActorState, ActorView
from tinyray._objects.serialization import dump_error
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory
from tinyray._wire.loop import Loop
from tinyray._wire.transport import OutOfDescriptors
from tinyray._wire.waits import race
from tinyray.exceptions import (
    ActorDiedError,
    ActorPlacementGroupRemoved,
    ActorUnavailableError,
    ActorUnschedulableError,
    OutOfMemoryError,
    PendingCallsLimitExceeded,
    RuntimeEnvSetupError,
)

_LINGER_SECONDS = 2  # after its last handle went, since tasks often bring the same handle again
_BATCH_CALLS = 32
_SINGLE_CALLS_IN_RUN = 4
_BATCH_SECONDS = 0.002
_SPARE_CALLS = 512  # that a group is sent beyond those that it can run at once
_FIRST_REDIAL_SECONDS = 0.02
_LONGEST_REDIAL_SECONDS = 1
_ON_PURPOSE = ("killed", "exited", "out_of_scope", "group_removed", "job_ended")  # causes of death


class GroupQueue:
    """The calls on one concurrency group.

    All groups share a connection. So each may have only a window of calls in flight, or its backlog would
    stand in the others' way.
    """

    def __init__(
        self, actor: ActorTaskSubmitter, me: Identity, loop: Loop, in_order: bool, limit: int | None
    ) -> None:
        self.subject: Subject = actor.id
        self.waiting: deque[Task] = deque()
        self.in_flight = 0
        self.actor = actor
        self._loop = loop
        self._in_order = in_order
        self._is_serial = in_order and limit in (None, 1)
        self._window = sys.maxsize if limit is None else limit + _SPARE_CALLS
        self._is_pump_due = False
        self._me = me
        self._wait_count_at_batch = -1  # when it last sent a full batch

    def add(self, task: Task) -> None:
        actor = self.actor
        if actor.usable_link and task.state is QUEUED:
            if not self.waiting and not self._is_busy():
                actor.usable_link.send((task,))
            else:
                self._add_to_batch(task)
        elif actor.failure:
            actor.fail(task, actor.failure)
        elif self._in_order or task.state is QUEUED:
            self.waiting.append(task)

    def has_backlog(self) -> bool:
        return self._is_busy() and (self._is_serial or self._is_pump_due)

    def _is_busy(self) -> bool:
        """Whether new calls go in batches. They do so sooner until the caller waits after a full batch."""
        is_in_run = self._wait_count_at_batch == self._me.wait_count
        return self.in_flight >= (_SINGLE_CALLS_IN_RUN if is_in_run else _BATCH_CALLS)

    def _add_to_batch(self, task: Task) -> None:
        """The actor is busy, so this can wait for a batch to fill, or for the next reply."""
        self.waiting.append(task)
        if len(self.waiting) % _BATCH_CALLS == 0:
            self._wait_count_at_batch = self._me.wait_count
            self.pump()
        elif not (self._is_serial or self._is_pump_due):  # the calls that it has may be waiting for this one
            self._is_pump_due = True
            self._loop.spawn(self._pump_soon)

    async def _pump_soon(self) -> None:
        await trio.sleep(_BATCH_SECONDS)
        with commit:
            self._is_pump_due = False
            self.pump()

    def unblock(self, task: Task) -> None:
        if self._in_order and not self.actor.failure:
            self.pump()
        else:
            self.add(task)

    def put_back(self, tasks: Sequence[Task]) -> None:
        self.waiting.extendleft(reversed(tasks))

    def pump(self) -> None:
        waiting = self.waiting
        if waiting and (link := self.actor.usable_link):
            batch: list[Task] = []
            room = self._window - self.in_flight
            while waiting and waiting[0].state is not WAITING and len(batch) < room:
                if (task := waiting.popleft()).state is QUEUED:
                    batch.append(task)
            if batch:
                link.send(batch)


class ActorTaskSubmitter:
    def __init__(
        self,
        actor_id: bytes,
        class_name: str,
        in_order: bool,
        group_limits: Mapping[str, int],
        loop: Loop,
        directory: Directory,
        manager: TaskManager,
        links: Links,
    ) -> None:
        """`group_limits` is empty for an actor that has only the default group, whose name is ""."""
        self.id = actor_id
        limits: Mapping[str, int | None] = group_limits or {"": None}
        self.queues = {
            name: GroupQueue(self, links.me, loop, in_order, limit) for name, limit in limits.items()
        }
        self.usable_link: Link | None = None
        self.failure: Failure | None = None  # once the actor is dead
        self.exit_call: Ref | None = None  # the latest `__ray_terminate__` from this process
        self._class_name = class_name
        self._directory = directory
        self._manager = manager
        self._links = links
        self._link: Link | None = None
        self._incarnation = 0  # that the link leads to
        self._first_usable = 0  # incarnation
        self._was_ended_on_purpose = False  # then the errors of its calls are not printed
        self._counted: dict[bytes, None] = {}  # the ids of calls that count against `max_pending_calls`

    def admit(self, task: Task, max_pending: int) -> None:
        """Count a call against `max_pending_calls`, if that is above 0, and note one that ends the actor."""
        if max_pending > 0:
            if len(self._counted) >= max_pending:
                self._links.network.catch_up()
                self._counted = dict.fromkeys(filter(self._manager.pending.__contains__, self._counted))
            if len(self._counted) >= max_pending:
                raise PendingCallsLimitExceeded(
                    f"{task.plan.spec.name} was not submitted: this process has reached "
                    f"the actor's max_pending_calls of {max_pending}"
                )
            self._counted[task.id] = None
        if task.plan.spec.target == "__ray_terminate__":
            self.exit_call = task.returns[0]

    def avoid_incarnations_before(self, incarnation: int) -> None:
        """A call that is made after a kill must not slip through to the process that is being killed."""
        self._first_usable = max(self._first_usable, incarnation)
        if self._incarnation < self._first_usable:
            self.usable_link = None

    def fail(self, task: Task, failure: Failure) -> None:
        self._manager.fail(task, failure, quietly=self._was_ended_on_purpose)

    async def run(self, is_needed: Callable[[], bool]) -> None:
        """Follow the actor until `is_needed`, which is called in a commit, says no."""

        async def linger() -> None:
            while True:
                await trio.sleep(_LINGER_SECONDS)
                with commit:
                    if not is_needed():
                        return

        await race(self._follow, linger)
        if self._link:
            self._link.scope.cancel()

    async def _follow(self) -> None:
        view = await self._next_view(0)
        while view.state != ActorState.DEAD:
            view = await self._use_until_change(view)
            with commit:
                self.usable_link = None
            if self._link and (view.incarnation > self._incarnation or view.state == ActorState.DEAD):
                await self._link.hang_up()
                if view.state != ActorState.DEAD:
                    self._lose_calls(f"it is restarting, because {view.death}", view.death)
        self._fail_for_good(view)
        await trio.sleep_forever()

    async def _next_view(self, version: int) -> ActorView:
        return await self._directory.call_gcs(m.AwaitActorChange(self.id.hex(), version))

    async def _use_until_change(self, view: ActorView) -> ActorView:
        if view.state != ActorState.ALIVE:
            return await self._next_view(view.version)
        return await race(lambda: self._next_view(view.version), lambda: self._stay_connected(view))

    async def _stay_connected(self, view: ActorView) -> ActorView:
        assert view.worker is not None
        pause = _FIRST_REDIAL_SECONDS
        while True:
            if link := await self._open(view.worker):
                self._lose_calls(BROKE)  # those on the earlier link: the actor is alive, so only that broke
                with commit:
                    self._link, self._incarnation = link, view.incarnation
                    self.usable_link = link if view.incarnation >= self._first_usable else None
                    for queue in self.queues.values():
                        queue.pump()
                await link.changes.until(lambda link=link: link.is_closed)  # type: ignore[misc]
                with commit:
                    self.usable_link = None
                pause = _FIRST_REDIAL_SECONDS
            await trio.sleep(pause)
            pause = min(2 * pause, _LONGEST_REDIAL_SECONDS)

    async def _open(self, worker: Peer) -> Link | None:
        try:
            return await self._links.open(worker)
        except OutOfDescriptors as shortage:
            self._lose_calls(BROKE)
            reason = str(shortage)
        with commit:
            for task in self._take_waiting():
                fate = "may have run, and was not sent again" if task.attempt else "was not sent"
                message = f"a call on actor {self._class_name} {fate}, because {reason}"
                self.fail(task, dump_error(ActorUnavailableError(message, self.id.hex())))
        return None

    def _take_waiting(self) -> list[Task]:
        tasks = [task for queue in self.queues.values() for task in queue.waiting]
        for queue in self.queues.values():
            queue.waiting.clear()
        return tasks

    def _lose_calls(self, reason: str, death: Death | None = None) -> None:
        if link := self._link:
            message = f"a call on actor {self._class_name} was lost, and may have run: {reason}"
            cause = death and death.cause
            kind = RestartingActorOutOfMemoryError if cause in MEMORY_CAUSES else ActorUnavailableError
            failure = dump_error(kind(message, self.id.hex()))
            with commit:
                self._link = None
                overdue, others = split_overdue(link.lose(link.in_flight.values()), death)
                quietly = cause in _ON_PURPOSE
                self._manager.retry_or_fail(others, failure, f"its actor lost it: {reason}", quietly)
                self._manager.time_out(overdue, death)  # last, so that a retry of it goes first

    def _fail_for_good(self, view: ActorView) -> None:
        assert view.death is not None
        error = self._explain(view.death, has_started=view.worker is not None)
        if_sent = dump_error(error)
        if isinstance(error, ActorDiedError):
            error.may_have_run = False
        if_unsent = dump_error(error)
        with commit:
            self.failure = if_unsent
            self._was_ended_on_purpose = view.death.cause in _ON_PURPOSE
            lost = self._link.lose(self._link.in_flight.values()) if self._link else []
            overdue, sent = split_overdue(lost, view.death)
            self._manager.time_out(overdue, view.death, may_retry=False)
            waiting = self._take_waiting()
            for task in sent:
                self.fail(task, if_sent)
            for task in waiting:
                self.fail(task, if_sent if task.attempt else if_unsent)

    def _explain(self, death: Death, *, has_started: bool) -> Exception:
        actor = f"actor {self._class_name}"
        if death.cause == "unschedulable":
            return ActorUnschedulableError(f"{actor} cannot be scheduled: {death.detail}")
        if death.cause == "setup_failed":
            return RuntimeEnvSetupError(f"Failed to set up the runtime_env of {actor}: {death.detail}")
        if death.cause == "group_removed" and not has_started:
            return ActorPlacementGroupRemoved(f"{actor} cannot start: its placement group has been removed")
        kind = ActorOutOfMemoryError if death.cause in MEMORY_CAUSES else ActorDiedError
        return kind(f"{actor} is dead: {death}", self.id.hex(), death)


class ActorOutOfMemoryError(ActorDiedError, OutOfMemoryError): ...


class RestartingActorOutOfMemoryError(ActorUnavailableError, OutOfMemoryError): ...
