"""Checks changes of state against a table, and keeps a bounded record of those in this process."""

import time
from collections import deque
from collections.abc import Mapping
from enum import StrEnum
from typing import Literal, NamedTuple, TypeVar

from tinyray._model.death import Death
from tinyray._model.members import Peer

Kind = Literal["node", "job", "actor", "worker"]

_REMEMBERED = 5000


class Event(NamedTuple):
    time: float  # only ever shown: nothing may act on it
    kind: Kind
    id: str
    state: str
    detail: str
    worker: Peer | None
    death: Death | None

    def __str__(self) -> str:
        facts = self.detail, self.worker and f"pid {self.worker.pid}", self.death
        return ", ".join(map(str, filter(None, [f"{self.kind} {self.id[:8]} {self.state}", *facts])))


_events: deque[Event] = deque(maxlen=_REMEMBERED)


def record(
    kind: Kind,
    subject_id: str,
    state: str,
    detail: str = "",
    worker: Peer | None = None,
    death: Death | None = None,
) -> None:
    _events.append(Event(time.time(), kind, subject_id, str(state), detail, worker, death))


def since(start: float) -> list[Event]:
    """From any thread."""
    return [event for event in _events.copy() if event.time >= start]


S = TypeVar("S", bound=StrEnum)


def advance(table: Mapping[S, tuple[S, ...]], current: S, wanted: S) -> S:
    if wanted not in table[current]:
        raise AssertionError(f"{type(wanted).__name__} cannot go from {current} to {wanted}")
    return wanted
