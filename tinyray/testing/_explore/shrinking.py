"""Looks for a schedule that fails in the same way with fewer switches."""

from __future__ import annotations

from collections.abc import Callable

from tinyray.testing._explore.choosers import Chooser, Replay
from tinyray.testing._explore.run import Result
from tinyray.testing._explore.trace import origin_of

_MOST_RUNS = 400
_MOST_STEPS = 40_000


def is_same_failure(one: Result, other: Result) -> bool:
    if one.error is None or other.error is None:
        return False
    is_same_type = type(one.error).__name__ == type(other.error).__name__
    return is_same_type and origin_of(one.error) == origin_of(other.error)


def shrink(failure: Result, run: Callable[[Chooser], Result]) -> Result:
    """Take the natural step at each switch in turn, and keep that whenever the run still fails."""
    best, runs, steps = failure, 0, failure.steps

    def attempt(chooser: Chooser) -> Result | None:
        nonlocal best, runs, steps
        result = run(chooser)
        runs, steps = runs + 1, steps + result.steps
        if not is_same_failure(result, failure):
            return None
        best = min(best, result, key=_size)
        return result

    earlier = None
    while best is not earlier:
        current = earlier = best
        index = 0
        while index < len(choices := current.schedule.choices) and runs < _MOST_RUNS and steps < _MOST_STEPS:
            if choices[index]:
                natural = [*choices[:index], 0]
                current = attempt(Replay(natural)) or attempt(Replay(natural, current.schedule)) or current
            index += 1
    return best


def _size(result: Result) -> tuple[int, int]:
    return result.schedule.switches, result.steps
