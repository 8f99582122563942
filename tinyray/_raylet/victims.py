"""Which worker is killed when a node is out of memory, and what becomes of its work. It does no I/O."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from tinyray._model.death import Cause

_NEGLIGIBLE = 0.1  # of another's memory


class Use(NamedTuple):
    worker_id: str
    bytes: int
    activity: Literal["task", "blocked task", "actor", "idle"]
    is_retriable: bool = False
    started_at: float = 0.0
    is_first: bool = True  # no earlier task can have left any of that memory behind


def choose_victim(uses: Sequence[Use], excess: int) -> tuple[Use, Cause]:
    """Retriable work goes first, and the newest of it, so that the oldest task always gets to finish."""
    room = sum(use.bytes for use in uses) - excess
    largest = max(uses, key=lambda use: use.bytes)

    def is_worth_killing(use: Use) -> bool:
        can_wait = use.is_retriable and use.activity == largest.activity == "task"
        return can_wait or use.bytes >= _NEGLIGIBLE * largest.bytes

    victim = largest  # if that does not fit even alone, no other death would help
    if largest.bytes <= room:
        victim = max(filter(is_worth_killing, uses), key=lambda use: (use.is_retriable, use.started_at))
    if victim.activity in ("actor", "idle"):
        return victim, "memory_pressure"
    if victim.bytes > room:
        return victim, "out_of_memory" if victim.is_first else "memory_pressure"
    # Only tasks that are running can be counted on to end, and to free enough.
    freed_soon = sum(use.bytes for use in uses if use.activity == "task" and use is not victim)
    will_fit = freed_soon >= max(excess, _NEGLIGIBLE * victim.bytes)
    return victim, "preempted" if will_fit else "memory_pressure"
