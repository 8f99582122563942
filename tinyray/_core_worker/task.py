"""A submitted call, and the states that it goes through."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, Protocol

from tinyray._core_worker.ref import Ref, RefArguments
from tinyray._model.members import NodeRef, Peer
from tinyray._model.payloads import Failure, Payload
from tinyray._model.resources import Demand
from tinyray._model.specs import CallSpec, Supervisor
from tinyray._objects.serialization import dump_error
from tinyray._wire.calls import SPEC_SLOTS
from tinyray.exceptions import TaskCancelledError, TaskTimeoutError

CANCELLED = dump_error(TaskCancelledError("the task was cancelled"))

Subject = Demand | bytes  # what a task needs, or the id of the actor that a call is on

_slots = itertools.cycle(range(SPEC_SLOTS))


def timeout_failure(spec: CallSpec, fate: str) -> Failure:
    return dump_error(TaskTimeoutError(f"{spec.name} ran past its timeout of {spec.timeout:g} s, and {fate}"))


class TaskState(StrEnum):
    """The values are the names that the state API shows."""

    WAITING = "PENDING_ARGS_AVAIL"  # for an argument
    QUEUED = "PENDING_NODE_ASSIGNMENT"
    SENT = "SUBMITTED_TO_WORKER"
    SETTLED_EARLY = "SETTLED_EARLY"  # its refs have their error, but its worker may still need its pins
    SETTLED = "SETTLED"


WAITING, QUEUED, SENT, SETTLED_EARLY, SETTLED = TaskState
TRANSITIONS = {
    WAITING: (QUEUED, SETTLED),
    QUEUED: (SENT, SETTLED),
    SENT: (SETTLED, QUEUED, SETTLED_EARLY),  # back in the queue for a retry, or if it had not started
    SETTLED_EARLY: (SETTLED,),
    SETTLED: (),
}


class Code:
    """A pickled function, and how long its calls have lately taken."""

    def __init__(self, pickled: bytes, libraries: tuple[str, ...] = ()) -> None:
        self.pickled = pickled
        self.libraries = libraries  # that it is going to import
        self.digest = hashlib.blake2b(pickled, digest_size=16).digest()
        self.seconds: float | None = None


class Plan:
    """What calls with the same options share. It is worked out once, not for each call."""

    def __init__(self, spec: CallSpec, max_retries: int, code: Code | None = None) -> None:
        self.spec = spec
        self.max_retries = max_retries
        self.code = code
        self.slot = next(_slots)


class Submitter(Protocol):
    """The way to a worker: a queue for leases, or one for a concurrency group of an actor."""

    subject: Subject
    in_flight: int

    def add(self, task: Task) -> None:
        """A new task, which may still be waiting for arguments."""

    def has_backlog(self) -> bool:
        """Whether a new task would only join the queue, and some commit is sure to come before its turn."""

    def unblock(self, task: Task) -> None:
        """Its last argument has come."""

    def put_back(self, tasks: Sequence[Task]) -> None:
        """These were sent, and now go back to the front of the queue."""

    def pump(self) -> None:
        """Send what can be sent."""


class Connection(Protocol):
    worker: Peer
    in_flight: dict[int, Task]


class TaskLease(Protocol):
    id: str
    node: NodeRef
    generation: int
    is_open: bool
    tasks: dict[int, Task]

    def index_of(self, task: Task) -> int: ...

    def is_first(self, task: Task) -> bool: ...

    def answered(self, task: Task, seconds: float, is_over: int) -> None: ...

    def close(self, *, was_taken: bool = False) -> None: ...


class Scope(Protocol):
    supervisor: Supervisor | None
    is_stopping: bool

    def update(self, task: Task) -> None:
        """It was submitted or settled, or its descendants have ended."""


class Task:
    __slots__ = (
        "arguments",
        "attempt",
        "cancelled",
        "dependencies",
        "descendants_on",
        "forced",
        "id",
        "lease",
        "link",
        "pins",
        "plan",
        "returns",
        "scope",
        "state",
        "stream",
        "submitter",
        "ticket",
    )

    def __init__(
        self,
        task_id: bytes,
        plan: Plan,
        arguments: Payload,
        dependencies: RefArguments,
        pins: Sequence[Ref | None],
        returns: Sequence[Ref],
    ) -> None:
        self.id = task_id
        self.plan = plan
        self.arguments = arguments
        self.dependencies = dependencies
        self.pins = pins
        self.returns = returns
        self.state = WAITING if dependencies else QUEUED
        self.attempt = self.ticket = 0
        self.cancelled = self.forced = False
        self.submitter: Submitter  # `TaskManager.submit` sets this and `scope`
        self.scope: Scope | None
        self.stream: Any = None  # a generator's `Stream`
        self.link: Connection | None = None  # while a worker has it
        self.lease: TaskLease | None = None
        self.descendants_on: tuple[
            Connection, ...
        ] = ()  # workers on which work that it started is still alive

    def move_to(self, state: TaskState) -> None:
        if state not in TRANSITIONS[self.state]:
            raise AssertionError(f"a task cannot go from {self.state.name} to {state.name}")
        self.state = state

    @property
    def is_pending(self) -> bool:
        return self.state is not SETTLED and self.state is not SETTLED_EARLY

    @property
    def may_retry(self) -> bool:
        return not self.cancelled and (self.plan.max_retries == -1 or self.attempt < self.plan.max_retries)
