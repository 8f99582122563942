"""A submitted call, from `.remote()` to the one place that settles it. Call all of it under the guard."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from tinyray._core_worker.history import History, Subject
from tinyray._core_worker.ref import ObjectRef, Ref
from tinyray._model.payloads import Failure, Payload
from tinyray._model.specs import CallSpec
from tinyray._objects.serialization import dump_error
from tinyray._wire.calls import SPEC_SLOTS
from tinyray.exceptions import TaskCancelledError

if TYPE_CHECKING:
    from tinyray._core_worker.client import Client
    from tinyray._core_worker.families import Family
    from tinyray._core_worker.lease import Lease
    from tinyray._core_worker.links import Link
    from tinyray._model.members import Peer

CANCELLED = dump_error(TaskCancelledError("the task was cancelled"))

_FIRST_RETURN = bytes(4)
_READ_EVERY = 64  # submissions, so that workers stay fed during a long run of them
_slots = itertools.cycle(range(SPEC_SLOTS))


class Code:
    """A pickled function, and how long its calls have lately taken."""

    def __init__(self, pickled: bytes) -> None:
        self.pickled = pickled
        self.digest = hashlib.blake2b(pickled, digest_size=16).digest()
        self.seconds: float | None = None


class Plan:
    """What calls with the same options share. It is worked out once, not for each call."""

    def __init__(self, spec: CallSpec, max_retries: int, code: Code | None = None) -> None:
        self.spec = spec
        self.max_retries = max_retries
        self.code = code
        self.slot = next(_slots)


class Lane(Protocol):
    """The way to a worker: a queue for leases, or the line to one actor."""

    subject: Subject

    def add(self, task: Task) -> None:
        """A new task, which may still be missing arguments."""

    def unblock(self, task: Task) -> None:
        """Its last argument has come."""

    def put_back(self, tasks: Sequence[Task]) -> None: ...

    def pump(self) -> None:
        """Send what can be sent."""


class Task:
    __slots__ = (
        "arguments",
        "attempt",
        "branch",
        "cancelled",
        "dependencies",
        "family",
        "forced",
        "id",
        "lane",
        "lease",
        "link",
        "missing",
        "pins",
        "plan",
        "returns",
        "ticket",
    )

    def __init__(
        self,
        task_id: bytes,
        plan: Plan,
        lane: Lane,
        arguments: Payload,
        dependencies: Sequence[tuple[int | str, Ref]],
        pins: Sequence[Ref | None],
    ) -> None:
        self.id = task_id
        self.plan = plan
        self.lane = lane
        self.arguments = arguments
        self.dependencies = dependencies
        self.pins = pins
        self.returns: list[Ref] | None = None  # None again once it is settled
        self.missing = self.attempt = self.ticket = 0
        self.cancelled = self.forced = False
        self.family: Family | None = None
        self.link: Link | None = None  # while a worker has it
        self.lease: Lease | None = None
        self.branch: Peer | None = None  # where it ran, if work that it started outlived it

    @property
    def may_retry(self) -> bool:
        return not self.cancelled and (self.plan.max_retries == -1 or self.attempt < self.plan.max_retries)


class Tasks:
    def __init__(self, client: Client) -> None:
        self.pending: dict[bytes, Task] = {}
        self.history = History()
        self._client = client
        self._prefix = bytes.fromhex(client.peer.id)
        self._numbers = itertools.count()

    def new_id(self) -> bytes:
        """Safe without the guard."""
        return self._prefix + next(self._numbers).to_bytes(8)

    def submit(
        self,
        plan: Plan,
        lane: Lane,
        arguments: Payload,
        dependencies: Sequence[tuple[int | str, Ref]],
        pins: Sequence[Ref | None],
        is_rerun: bool = False,
    ) -> list[Ref]:
        """A rerun is no child of whatever this process happens to be running."""
        client = self._client
        number = next(self._numbers)
        if number % _READ_EVERY == 0:
            client.network.catch_up()
        task_id = self._prefix + number.to_bytes(8)
        task = self.pending[task_id] = Task(task_id, plan, lane, arguments, dependencies, pins)
        returns = task.returns = [ObjectRef(client, task_id + _FIRST_RETURN, client.peer)]
        if plan.spec.num_returns > 1:
            indexes = range(1, plan.spec.num_returns)
            returns += [ObjectRef(client, task_id + index.to_bytes(4), client.peer) for index in indexes]
        for ref in returns:
            ref._task = task
        if not is_rerun and (family := client.families.current()):
            task.family = family
            family.tasks[task] = None
            if family.is_stopping:
                task.cancelled = True
                self.settle(task, CANCELLED)
                return returns
        if dependencies:
            self._follow_dependencies(task)
        if task.returns:
            lane.add(task)
        return returns

    def _follow_dependencies(self, task: Task) -> None:
        def arrived(_: Ref) -> None:
            task.missing -= 1
            if not task.missing and task.returns:
                if self._inherit_failure(task):
                    task.lane.pump()
                else:
                    task.lane.unblock(task)

        for _, ref in task.dependencies:
            if ref._payload is None:
                task.missing += 1
                self._client.results.listen(ref, arrived)
        if not task.missing:
            self._inherit_failure(task)

    def _inherit_failure(self, task: Task) -> bool:
        for _, ref in task.dependencies:
            if type(ref._payload) is Failure:
                self.settle(task, ref._payload)
                return True
        return False

    def settle(self, task: Task, results: Sequence[Payload] | Failure) -> None:
        """Of a reply, a cancel and a death, the first wins and the rest are ignored."""
        if task.link is None:  # until then, the worker may be counting on these pins
            task.pins, task.dependencies, task.arguments = (), (), b""
        returns, task.returns = task.returns, None
        if returns is None:
            return
        del self.pending[task.id]
        if type(results) is Failure:
            self.history.add_failure(task, results)
        if task.family:
            task.family.task_settled(task, results if type(results) is Failure else None)
        payloads = itertools.repeat(results) if isinstance(results, Failure) else results
        for ref, payload in zip(returns, payloads):  # noqa: B905, since a keyword makes zip slow
            if task.branch is None:
                ref._task = None
            if type(payload) is bytes and not ref._listeners:
                ref._payload = payload
            else:
                self._client.results.resolve(ref, payload)

    def retry_or_fail(self, tasks: Sequence[Task], failure: Failure) -> None:
        """These tasks, all of one lane, may have started and were then lost."""
        again = []
        for task in tasks:
            if task.returns and task.may_retry:
                self.history.add_failure(task, failure)
                task.attempt += 1
                again.append(task)
            else:
                self.settle(task, CANCELLED if task.cancelled else Failure(failure.data))
        self.requeue(again)

    def requeue(self, tasks: Sequence[Task]) -> None:
        """These tasks, all of one lane, go first, in this order."""
        for task in tasks:
            if task.cancelled:
                self.settle(task, CANCELLED)
        if tasks := [task for task in tasks if task.returns]:
            tasks[0].lane.put_back(tasks)

    def abandon(self, failure: Failure) -> None:
        for task in list(self.pending.values()):
            task.cancelled = True
            self.settle(task, failure)
