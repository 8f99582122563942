"""This client's calls on one actor, in order through restarts. Call the plain methods under the guard."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING

import trio

from tinyray._core_worker.history import Subject
from tinyray._core_worker.links import Link
from tinyray._core_worker.tasks import CANCELLED, Task
from tinyray._model.members import Peer
from tinyray._model.payloads import Failure
from tinyray._model.specs import ActorState, ActorView
from tinyray._objects.serialization import dump_error
from tinyray._wire import messages as m
from tinyray._wire.transport import OutOfDescriptors
from tinyray._wire.waits import race
from tinyray.exceptions import (
    ActorDiedError,
    ActorPlacementGroupRemoved,
    ActorUnavailableError,
    ActorUnschedulableError,
    RuntimeEnvSetupError,
)

if TYPE_CHECKING:
    from tinyray._core_worker.client import Client

_LINGER_SECONDS = 2  # after its last handle went, since tasks often bring the same handle again
_BATCH = 32
_BATCH_SECONDS = 0.002
_FIRST_REDIAL_SECONDS = 0.02
_LONGEST_REDIAL_SECONDS = 1


class ActorLine:
    def __init__(self, client: Client, actor_id: bytes, class_name: str, *, in_order: bool) -> None:
        self.waiting: deque[Task] = deque()
        self.subject: Subject = actor_id
        self._client = client
        self._id = actor_id
        self._class_name = class_name
        self._in_order = in_order
        self._link: Link | None = None
        self._incarnation = 0  # that the link leads to
        self._first_usable = 0
        self._is_sending = False
        self._is_pump_due = False
        self._failure: Failure | None = None
        client.loop.spawn(race, self._follow, self._linger)

    def add(self, task: Task) -> None:
        if self._is_sending and self._link and not task.missing:
            if not self.waiting and len(self._link.in_flight) < _BATCH:
                self._link.send((task,))
            else:
                self._send_with_others(task)
        elif self._failure:
            self._client.tasks.settle(task, self._failure.replace())
        elif self._in_order or not task.missing:
            self.waiting.append(task)

    def _send_with_others(self, task: Task) -> None:
        """The actor has plenty to do, so this can wait for a batch to fill, or for the next reply."""
        self.waiting.append(task)
        if len(self.waiting) % _BATCH == 0:
            self.pump()
        elif (
            not self._in_order and not self._is_pump_due
        ):  # the calls that it has may be waiting for this one
            self._is_pump_due = True
            self._client.loop.spawn(self._pump_soon)

    async def _pump_soon(self) -> None:
        await trio.sleep(_BATCH_SECONDS)
        with self._client.guard:
            self._is_pump_due = False
            self.pump()

    def unblock(self, task: Task) -> None:
        if self._in_order and not self._failure:
            self.pump()
        else:
            self.add(task)

    def put_back(self, tasks: Sequence[Task]) -> None:
        self.waiting.extendleft(reversed(tasks))

    def pump(self) -> None:
        waiting = self.waiting
        if waiting and self._is_sending and self._link:
            batch = []
            while waiting and not (waiting[0].missing and waiting[0].returns):
                if (task := waiting.popleft()).returns:
                    batch.append(task)
            if batch:
                self._link.send(batch)

    def avoid_incarnations_before(self, incarnation: int) -> None:
        """A call that is made after a kill must not slip through to the process that is being killed."""
        self._first_usable = max(self._first_usable, incarnation)
        self._is_sending = self._is_sending and self._incarnation >= self._first_usable

    async def _follow(self) -> None:
        view = await self._next_view(0)
        while view.state != ActorState.DEAD:
            view = await self._use_until_change(view)
            with self._client.guard:
                self._is_sending = False
            if self._link and (view.incarnation > self._incarnation or view.state == ActorState.DEAD):
                await self._link.hang_up()
                if view.state != ActorState.DEAD:
                    self._lose_calls(f"it is restarting, because {view.death}")
        self._fail_for_good(view)
        await trio.sleep_forever()

    async def _next_view(self, version: int) -> ActorView:
        return await self._client.directory.call_gcs(m.AwaitActorChange(self._id.hex(), version))

    async def _use_until_change(self, view: ActorView) -> ActorView:
        if view.state != ActorState.ALIVE:
            return await self._next_view(view.version)
        return await race(lambda: self._next_view(view.version), lambda: self._stay_connected(view))

    async def _stay_connected(self, view: ActorView) -> ActorView:
        assert view.worker is not None
        pause = _FIRST_REDIAL_SECONDS
        while True:
            if link := await self._open(view.worker):
                self._lose_calls("the connection to it broke")  # and yet it lives, or it would not answer
                with self._client.guard:
                    self._link, self._incarnation = link, view.incarnation
                    self._is_sending = view.incarnation >= self._first_usable
                    self.pump()
                await link.changes.until(lambda link=link: link.is_closed)  # type: ignore[misc]
                with self._client.guard:
                    self._is_sending = False
                pause = _FIRST_REDIAL_SECONDS
            await trio.sleep(pause)
            pause = min(2 * pause, _LONGEST_REDIAL_SECONDS)

    async def _open(self, worker: Peer) -> Link | None:
        try:
            return await self._client.links.open(worker)
        except OutOfDescriptors as shortage:
            self._lose_calls("the connection to it broke")
            reason = str(shortage)
        with self._client.guard:
            while self.waiting:
                task = self.waiting.popleft()
                fate = "may have run, and was not sent again" if task.attempt else "was not sent"
                message = f"a call on actor {self._class_name} {fate}, because {reason}"
                self._client.tasks.settle(task, dump_error(ActorUnavailableError(message, self._id.hex())))
        return None

    def _lose_calls(self, reason: str) -> None:
        if link := self._link:
            message = f"a call on actor {self._class_name} was lost, and may have run: {reason}"
            failure = dump_error(ActorUnavailableError(message, self._id.hex()))
            with self._client.guard:
                self._link = None
                self._client.tasks.retry_or_fail(link.lose(link.in_flight.values()), failure)

    def _fail_for_good(self, view: ActorView) -> None:
        client, error = self._client, self._explain(view)
        if_sent = dump_error(error)
        if isinstance(error, ActorDiedError):
            error.may_have_run = False
        if_unsent = dump_error(error)
        with client.guard:
            self._failure = if_unsent
            sent = self._link.lose(self._link.in_flight.values()) if self._link else []
            lost = [(task, if_sent) for task in sent]
            lost += [(task, if_sent if task.attempt else if_unsent) for task in self.waiting]
            self.waiting.clear()
            for task, failure in lost:
                client.tasks.settle(task, CANCELLED if task.cancelled else failure.replace())

    def _explain(self, view: ActorView) -> Exception:
        death, actor = view.death, f"actor {self._class_name}"
        assert death is not None
        if death.cause == "unschedulable":
            return ActorUnschedulableError(f"{actor} cannot be scheduled: {death.detail}")
        if death.cause == "setup_failed":
            return RuntimeEnvSetupError(f"Failed to set up the runtime_env of {actor}: {death.detail}")
        if death.cause == "group_removed" and view.worker is None:
            return ActorPlacementGroupRemoved(f"{actor} cannot start: its placement group has been removed")
        return ActorDiedError(f"{actor} is dead: {death}", self._id.hex(), death)

    async def _linger(self) -> None:
        while True:
            await trio.sleep(_LINGER_SECONDS)
            with self._client.guard:
                if not self._client.ownership.find(self._id):
                    del self._client.actors.lines[self._id]
                    break
        if self._link:
            self._link.scope.cancel()


class CountedLine(ActorLine):
    """For an actor with `max_pending_calls`."""

    def __init__(self, client: Client, actor_id: bytes, class_name: str, *, in_order: bool) -> None:
        super().__init__(client, actor_id, class_name, in_order=in_order)
        self._task_ids: dict[bytes, None] = {}

    def add(self, task: Task) -> None:
        self._task_ids[task.id] = None
        super().add(task)

    def has_pending(self, count: int) -> bool:
        if len(self._task_ids) >= count:
            self._client.network.catch_up()
            self._task_ids = dict.fromkeys(filter(self._client.tasks.pending.__contains__, self._task_ids))
        return len(self._task_ids) >= count
