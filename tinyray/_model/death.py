"""How a worker process, or an actor, came to its end."""

from signal import Signals
from typing import Literal

from tinyray._model.record import Record

Cause = Literal[
    "killed",
    "out_of_scope",
    "exited",
    "crashed",
    "constructor_failed",
    "owner_died",
    "job_ended",
    "node_died",
    "unschedulable",
    "cancelled",
    "idle",
    "group_removed",
    "setup_failed",
    "timed_out",
    "out_of_memory",  # it does not fit even alone, so it is not run again
    "memory_pressure",  # it is run again as after a crash
    "preempted",  # it fits once other tasks have ended, so running it again costs no retry
]
MEMORY_CAUSES: tuple[Cause, ...] = ("out_of_memory", "memory_pressure", "preempted")
Step = Literal["none", "exit_request", "sigkill"]

_CAUSES: dict[Cause, str] = {
    "killed": "it was killed by kill()",
    "out_of_scope": "its last handle was dropped",
    "exited": "it asked to exit",
    "crashed": "its process ended unexpectedly",
    "constructor_failed": "its constructor raised",
    "owner_died": "its owner died",
    "job_ended": "its job ended",
    "node_died": "its node died",
    "unschedulable": "it cannot be scheduled",
    "cancelled": "its task was cancelled by force",
    "idle": "it was idle",
    "group_removed": "its placement group was removed",
    "setup_failed": "its runtime_env could not be set up",
    "timed_out": "a call ran past its timeout, and did not yield",
    "out_of_memory": "it ran out of memory",
    "memory_pressure": "its node ran out of memory",
    "preempted": "its node ran out of memory, which other tasks were using too",
}


class Death(Record):
    """`step` is what ended the process, and `seconds` runs from the order to end until it was reaped."""

    cause: Cause
    step: Step = "none"
    exit_code: int | None = None
    signal: int | None = None
    seconds: float = 0.0
    confirmed: bool = True  # False when its node fell silent, so that nobody saw the process end
    detail: str = ""
    overdue_task: str = ""  # the id of the call that timed out

    def __str__(self) -> str:
        facts = []
        if self.signal is not None:
            facts.append(next((s.name for s in Signals if s == self.signal), f"signal {self.signal}"))
        if self.exit_code is not None:
            facts.append(f"exit code {self.exit_code}")
        if self.step != "none":
            facts.append(f"ended by {self.step} after {self.seconds:.3f} s")
        if not self.confirmed:
            facts.append("its exit is unconfirmed")
        text = _CAUSES[self.cause] + (f" ({', '.join(facts)})" if facts else "")
        return f"{text}: {self.detail}" if self.detail else text
