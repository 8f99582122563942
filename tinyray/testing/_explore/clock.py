"""Virtual time."""

from __future__ import annotations

import math

EPOCH = 1_800_000_000.0  # what `time.time()` gives as a run begins, so that a replay sees the same dates

_STEP_SECONDS = 1e-5
_READ_SECONDS = 1e-6
_MOST_LAG_SECONDS = 0.5
_SAFE_TIMEOUT_SECONDS = 1
_STEPS_BEFORE_HURRY = 400
_STEPS_TO_DOUBLE = 40
_LONGEST_STEP_SECONDS = 60
_LEAST_STEPS_IN_TIMEOUT = 100


class Clock:
    """It jumps to the next timer when all activities wait, and otherwise creeps."""

    def __init__(self) -> None:
        self.now = 0.0
        self.stalled = 0  # steps since anything new happened
        self._drift = 0.0  # kept apart, so that an extra reading, as by a log line, changes no schedule
        self._lag_left = _MOST_LAG_SECONDS

    def read(self) -> float:
        self._drift += _READ_SECONDS
        return self.now + self._drift

    def jump(self, moment: float) -> None:
        self.now, self.stalled = moment, 0

    @property
    def is_hurrying(self) -> bool:
        """A program that polls is never idle, and yet time has to pass for it."""
        return self.stalled > _STEPS_BEFORE_HURRY

    def step(self) -> None:
        self.stalled += 1
        self.now += _STEP_SECONDS

    def hurry(self, next_timer: float, shortest_timeout: float) -> None:
        doublings = min(30, (self.stalled - _STEPS_BEFORE_HURRY) / _STEPS_TO_DOUBLE)
        longest = min(_LONGEST_STEP_SECONDS, shortest_timeout / _LEAST_STEPS_IN_TIMEOUT)
        self.now = min(next_timer, self.now + min(_STEP_SECONDS * math.pow(2, doublings), longest))

    def may_lag(self, end_of_sleep: float, next_timeout: float) -> bool:
        """Whether a sleep may end before work that is ready has run. That never makes a timeout expire."""
        is_safe = next_timeout > end_of_sleep + _SAFE_TIMEOUT_SECONDS
        return is_safe and end_of_sleep - self.now <= self._lag_left

    def lag(self, moment: float) -> None:
        self._lag_left -= moment - self.now
        self.now = moment
