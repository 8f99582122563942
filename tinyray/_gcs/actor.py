"""The life of one actor, as the GCS sees it. It does no I/O."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from tinyray._gcs.rows import ActorRow
from tinyray._model import events
from tinyray._model.death import Cause, Death
from tinyray._model.events import advance
from tinyray._model.members import Peer
from tinyray._model.recent import Recent
from tinyray._model.specs import ActorSpec, ActorState, ActorView, Arguments

_S = ActorState
TRANSITIONS = {
    _S.DEPENDENCIES_UNREADY: (_S.PENDING_CREATION, _S.EXITING),
    _S.PENDING_CREATION: (_S.ALIVE, _S.EXITING, _S.RESTARTING, _S.DEAD),
    _S.ALIVE: (_S.EXITING, _S.RESTARTING, _S.DEAD),
    _S.EXITING: (_S.RESTARTING, _S.DEAD),  # only when its process is gone, or its node is
    _S.RESTARTING: (_S.ALIVE, _S.EXITING, _S.RESTARTING, _S.DEAD),
    _S.DEAD: (),
}

_RESTARTABLE_CAUSES: tuple[Cause, ...] = ("crashed", "node_died", "killed", "memory_pressure", "timed_out")


class KillOrder(NamedTuple):
    cause: Cause
    grace_seconds: float


@dataclass(eq=False)
class Actor:
    spec: ActorSpec
    arguments: Arguments | None = None
    state: ActorState = _S.DEPENDENCIES_UNREADY
    version: int = 1
    incarnation: int = 0
    worker: Peer | None = None
    order: KillOrder | None = None  # for this incarnation
    doomed: bool = False  # there will be no other
    death: Death | None = None
    last_worker: Peer | None = None
    obeyed: Recent[str, int] = field(default_factory=lambda: Recent(64))
    constructor_error: str = ""
    has_callers: bool = False

    @classmethod
    def from_row(cls, row: ActorRow) -> Actor:
        view = row.view
        actor = cls(
            row.spec, row.arguments, ActorState(view.state), view.version, view.incarnation, row.worker
        )
        actor.order = KillOrder(*row.order) if row.order else None
        actor.doomed, actor.death, actor.last_worker = row.doomed, view.death, view.worker
        actor.obeyed.update(row.obeyed)
        actor.constructor_error = row.constructor_error
        return actor

    @property
    def row(self) -> ActorRow:
        obeyed = tuple(self.obeyed.items())
        return ActorRow(
            self.spec,
            self.arguments,
            self.view,
            self.worker,
            self.order,
            self.doomed,
            obeyed,
            self.constructor_error,
        )

    @property
    def view(self) -> ActorView:
        return ActorView(self.version, self.state, self.incarnation, self.last_worker, self.death)

    @property
    def has_restarts_left(self) -> bool:
        return self.spec.max_restarts == -1 or self.incarnation < self.spec.max_restarts

    def supply(self, arguments: Arguments) -> None:
        if self.state is _S.DEPENDENCIES_UNREADY:
            self.arguments = arguments
            self._move_to(_S.PENDING_CREATION)

    def placed(self, worker: Peer) -> None:
        self.worker = self.last_worker = worker

    def constructed(self) -> None:
        if self.state is not _S.EXITING:
            self._move_to(_S.ALIVE)

    def kill(self, order: KillOrder, *, final: bool) -> bool:
        """Record an order. Say whether it applies: one that allows a restart needs a process to end."""
        final = final or not self.has_restarts_left
        if self.state is _S.DEAD or not (final or self.worker):
            return False
        self.doomed = self.doomed or final
        if self.order:
            order = KillOrder(self.order.cause, min(self.order.grace_seconds, order.grace_seconds))
        else:
            self._move_to(_S.EXITING)
        self.order = order
        return True

    def ended(self, death: Death) -> None:
        if self.order and death.cause != "exited":
            death = death.replace(cause=self.order.cause)
        self.death = death
        self.worker = self.order = None
        if death.cause in _RESTARTABLE_CAUSES and self.has_restarts_left and not self.doomed:
            self.incarnation += 1
            self._move_to(_S.RESTARTING)
        else:
            self.doomed = True
            self.arguments = None
            self.spec = self.spec.replace(code=b"", interface=b"")
            self._move_to(_S.DEAD)

    def _move_to(self, state: ActorState) -> None:
        self.state = advance(TRANSITIONS, self.state, state)
        self.version += 1
        death = self.death if state in (_S.RESTARTING, _S.DEAD) else None
        events.record("actor", self.spec.id, state, self.spec.class_name, self.last_worker, death)
