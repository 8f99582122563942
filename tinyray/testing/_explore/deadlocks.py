"""Finds calls that wait for each other in a circle, and raises in the latest wait, as a real cluster does."""

from __future__ import annotations

from collections.abc import Collection

from tinyray.exceptions import DeadlockError
from tinyray.testing._explore.objects import Object
from tinyray.testing._explore.scheduler import Scheduler
from tinyray.testing._explore.work import Call

Blockers = tuple[int, list[Call]]  # so many of these calls have to end first


def break_circle(scheduler: Scheduler, calls: Collection[Call]) -> bool:
    """Return whether there was a circle."""
    if not any(call.wait for call in calls):
        return False
    stuck = {call: blockers for call in calls if (blockers := _blockers_of(call))}
    size = None
    while size != (size := len(stuck)):
        for call, (needed, others) in [*stuck.items()]:
            if sum(one not in stuck for one in others) >= needed:
                del stuck[call]
    waits = {call: call.wait for call in stuck if call.wait}
    for call in sorted(waits, key=lambda call: -waits[call].step):
        circle = _reachable(stuck, call)
        if all(call in _reachable(stuck, other) for other in circle):
            members = [waits[one] for one in dict.fromkeys((call, *circle)) if one in waits]
            lines = [scheduler.describe_wait(wait.activity) for wait in members]
            for line in lines:
                scheduler.note(f"DEADLOCK: {line}")
            text = "\n  ".join(
                ["each of these calls waits for the next, and the last for the first:", *lines]
            )
            scheduler.interrupt(waits[call].activity, DeadlockError(text))
            return True
    return False


def _blockers_of(call: Call) -> Blockers | None:
    """None if it may end by itself."""
    if call.is_started:
        if not call.wait or call.options.get("timeout") or call.wait.activity.interrupt:
            return None
        return _makers_of(call.wait.objects, call.wait.needed)
    if not call.arguments.are_ready():
        return _makers_of(call.arguments.awaited, len(call.arguments.awaited))
    if call.actor:
        running = [one for one in call.actor.calls if one.is_started and one.group == call.group]
        if len(running) >= call.actor.limits[call.group]:
            return 1, running
    return None


def _makers_of(objects: list[Object], needed: int) -> Blockers:
    makers = [one.source for one in objects if not one.is_ready()]
    return needed - (len(objects) - len(makers)), makers


def _reachable(stuck: dict[Call, Blockers], start: Call) -> list[Call]:
    """The stuck calls that `start` waits for, directly or not. It is among them only in a circle."""
    found: dict[Call, None] = {}
    unvisited = [start]
    for call in unvisited:
        for other in stuck[call][1]:
            if other in stuck and other not in found:
                found[other] = None
                unvisited.append(other)
    return list(found)
