"""What the workers of a test's `Cluster` ask about the rules on users' calls. No fault touches these."""

from tinyray._model.record import Record
from tinyray._wire.messages.common import Request


class CallHold(Record):
    rule: int
    seconds: float


class JudgeCall(Request[CallHold | None]):
    """A call is about to start ("request") or has ended ("reply"). A rule may kill its worker."""

    names: tuple[str, ...]
    leg: str
    pid: int
    actor_id: str | None
    passed: tuple[int, ...]  # the rules that have let it go already


class AwaitCallRelease(Request[None]):
    hold: CallHold
