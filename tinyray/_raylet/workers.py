"""The life of one worker process, as its raylet sees it. It does no I/O."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from tinyray._model import events
from tinyray._model.death import Cause, Death, Step
from tinyray._model.events import advance
from tinyray._model.members import JobInfo, Peer
from tinyray._model.resources import WorkerKind
from tinyray._raylet.launching import Exit, Process


class WorkerState(StrEnum):
    STARTING = "STARTING"
    IDLE = "IDLE"
    BUSY = "BUSY"  # leased
    BLOCKED = "BLOCKED"  # leased, and waiting in `get` with its CPU lent out
    EXITING = "EXITING"  # a deadline is armed
    GONE = "GONE"  # reaped


_S = WorkerState
TRANSITIONS = {
    _S.STARTING: (_S.IDLE, _S.EXITING, _S.GONE),
    _S.IDLE: (_S.BUSY, _S.EXITING, _S.GONE),
    _S.BUSY: (_S.IDLE, _S.BLOCKED, _S.EXITING, _S.GONE),
    _S.BLOCKED: (_S.BUSY, _S.IDLE, _S.EXITING, _S.GONE),
    _S.EXITING: (_S.GONE,),
    _S.GONE: (),
}


@dataclass
class ExitOrder:
    cause: Cause
    given_at: float
    deadline: float
    detail: str = ""  # of the death
    asked: bool = False  # whether the raylet has asked the worker to go by itself


@dataclass(eq=False)
class Worker:
    id: str
    job: JobInfo
    process: Process
    kind: WorkerKind
    state: WorkerState = _S.STARTING
    peer: Peer | None = None
    order: ExitOrder | None = None
    death: Death | None = None
    used: bool = False  # an actor gets only a worker that has run nothing
    actor: tuple[str, int] | None = None  # the id and the incarnation of the one that it has started
    class_name: str = ""  # of that actor
    retired: bool = False  # it takes no more leases
    idle_rounds: int = 0
    report_sequence: int = 0

    def move_to(self, state: WorkerState) -> None:
        was, self.state = self.state, advance(TRANSITIONS, self.state, state)
        if was is _S.STARTING or state in (_S.EXITING, _S.GONE):  # the rest come with every lease
            order = self.order if state is _S.EXITING else None
            detail = f"{order.cause}, SIGKILL in {order.deadline - order.given_at:g} s" if order else ""
            events.record("worker", self.id, state, detail, self.peer, self.death)

    def order_exit(self, cause: Cause, now: float, grace_seconds: float) -> bool:
        """Record an order, and say whether it brings the deadline forward. The first cause stands."""
        deadline = now + grace_seconds
        if self.state is _S.GONE or (self.order and self.order.deadline <= deadline):
            return False
        if self.order:
            self.order.deadline = deadline
        else:
            self.order = ExitOrder(cause, now, deadline)
            self.move_to(_S.EXITING)
        return True

    def reaped(self, status: Exit, now: float) -> Death:
        order = self.order
        step: Step = "sigkill" if status.killed else "exit_request" if order and order.asked else "none"
        seconds = max(0.0, now - status.seconds_ago - order.given_at) if order else 0.0
        cause: Cause = order.cause if order else "crashed"
        if status.overdue_task:
            cause, step = "timed_out", "sigkill"
        self.death = Death(
            cause, step, status.exit_code, status.signal, seconds, True, status.error, status.overdue_task
        )
        self.move_to(_S.GONE)
        return self.death
