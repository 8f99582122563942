"""Messages to a driver or a worker."""

from typing import Any, Literal

from tinyray._model.members import Peer
from tinyray._model.payloads import Payload
from tinyray._model.record import Record
from tinyray._model.specs import ActorSpec, Arguments
from tinyray._wire.calls import LeaseTerms
from tinyray._wire.messages.common import Request

Ending = Literal["await", "retire", "cancel", "force", "abort"]


# To either


class EndDescendants(Request[None]):
    task_id: bytes
    how: Ending


class AwaitDescendants(Request[None]):
    task_ids: tuple[bytes, ...]


class IsHeld(Request[bool]):
    """To an owner. The reply is False if it has let go of the object or the actor."""

    object_id: bytes


class ReportFailure(Request[None]):
    """A descendant of one of the nursery's tasks has failed, and nobody can fetch the error."""

    nursery_id: str
    failure_id: str
    data: bytes


class CancelObject(Request[None]):
    """A borrower asks the owner to cancel the task behind a ref."""

    object_id: bytes
    force: bool
    recursive: bool


class UpdateHolds(Request[None]):
    holder: Peer
    sequence: int
    added: tuple[bytes, ...]
    removed: tuple[bytes, ...]
    acknowledged: tuple[int, ...]  # numbers of replies


class UnpinReplies(Request[None]):
    """The caller has closed its connections up to this one, so it will not acknowledge their replies."""

    caller_id: str
    link_number: int


class AwaitObjects(Request[dict[bytes, Payload]]):
    """Answered with those that are ready, once any is, or `at_once` even if none is."""

    object_ids: tuple[bytes, ...]
    at_once: bool = False
    also: tuple[bytes, ...] = ()  # wanted only if they are ready and small


class RebuildObject(Request[Payload]):
    """The reply is what a new run of the lost object's task gave."""

    key: bytes
    reason: str


class AwaitConsumed(Request[int | None]):
    """The reply is how many of a generator's items have been taken, None if it may run on, or `STOP`."""

    task_id: bytes
    count: int
    attempt: int


Rank = tuple[float, str, int]  # when a wait began, and which it is


class Step(Record):
    """In the search for a deadlock: something that may be waited for, and the process to ask about it."""

    peer: Peer
    kind: Literal["object", "call", "constructor"]
    id: bytes
    sending: tuple[str, int, int] = ("", 0, 0)  # of a call: its caller, its link's number and its ticket
    group: str = ""


class Blocker(Record):
    """What a step waits for: `needed` of `steps`. A call that is in a wait also has a rank and a text."""

    needed: int
    steps: tuple[Step, ...]
    rank: Rank | None = None
    text: str = ""


class FindBlockers(Request[tuple[Blocker | None, ...]]):
    """None for a step that may end by itself."""

    steps: tuple[Step, ...]


class CollectGarbage(Request[None]): ...


# To a worker


class ConstructActor(Request[str | None]):
    """The reply is the traceback, if the constructor raised."""

    spec: ActorSpec
    incarnation: int
    arguments: Arguments
    terms: LeaseTerms


class KillActor(Request[None]):
    """Run the exit hooks and exit."""


class OfferRetirement(Request[bool]):
    """The reply is True if nothing would be lost with this worker."""


class CancelTask(Request[bool]):
    """The reply is True if the task is running. If it is not, it never will."""

    task_id: bytes
    recursive: bool


DebugState = Literal["prompt", "over", "replaced"]


class DebugReply(Record):
    text: str
    state: DebugState


class Debug(Request[DebugReply]):
    """A line for pdb, answered at its next prompt. The first of a session, number 0, only attaches."""

    breakpoint_id: str
    session_id: str
    sequence: int
    line: str


# To a driver


class ShowOutput(Request[None]):
    worker_id: str
    stream: int
    sequence: int
    pieces: tuple[tuple[str, str], ...]  # the mark for each line, and the text


class ShowRecord(Request[None]):
    """A worker's log record, for the driver's own handlers."""

    worker_id: str
    sequence: int
    fields: dict[str, Any]
    has_own_level: bool  # the worker's code has set a level, so the driver's does not count


class ShowWarning(Request[None]):
    text: str
