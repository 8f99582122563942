"""Virtual time."""

from __future__ import annotations

import math

EPOCH = 1_800_000_000.0  # what `time.time()` gives as a run begins, so that a replay sees the same dates
UPTIME = 1000.0  # likewise for `time.monotonic()`

_STEP_SECONDS = 1e-5
_READ_SECONDS = 1e-6
_MOST_LAG_SECONDS = 0.5
_SAFE_TIMEOUT_SECONDS = 1
_LONGEST_STEP_SECONDS = 60
_REAL_STEP_SECONDS = 1e-4  # no faster than a real cluster
_RECENT_STEPS = 25


class Clock:
    """It jumps to the next timer when all activities wait, and otherwise moves a little at each step."""

    def __init__(self) -> None:
        self.now = 0.0
        self.stalled = 0  # steps since anything new happened
        self._busy = 0  # steps since all were idle
        self._drift = 0.0  # kept apart, so that an extra reading, as by a log line, changes no schedule
        self._lag_left = _MOST_LAG_SECONDS

    def read(self) -> float:
        self._drift += _READ_SECONDS
        return self.now + self._drift

    def jump(self, moment: float) -> None:
        self.now, self.stalled, self._busy = moment, 0, 0

    def step(self) -> None:
        self.stalled += 1
        self._busy += 1
        self.now += _STEP_SECONDS

    @property
    def doublings(self) -> float:
        """A program that polls is never idle, and yet time has to pass for it. So steps grow longer.

        This is how often their length has doubled: soon if nothing new happens, and late in any case.
        """
        return max((self.stalled - 400) / 60, (self._busy - 20_000) / 1000)

    def speed_up(self, next_timer: float, timeouts: list[tuple[float, int]]) -> None:
        """Take a longer step, but keep it short enough that no timeout expires sooner than in a real run.

        Each of `timeouts` is a wait's length in seconds, and its age in steps.
        """
        limits = [
            max(_REAL_STEP_SECONDS, s / (100 if age < _RECENT_STEPS else 50_000)) for s, age in timeouts
        ]
        seconds = min(_STEP_SECONDS * math.pow(2, min(30, self.doublings)), _LONGEST_STEP_SECONDS, *limits)
        self.now = min(next_timer, self.now + seconds)

    def may_lag(self, end_of_sleep: float, next_timeout: float) -> bool:
        """Whether a sleep may end before work that is ready has run. That never makes a timeout expire."""
        is_safe = next_timeout > end_of_sleep + _SAFE_TIMEOUT_SECONDS
        return is_safe and end_of_sleep - self.now <= self._lag_left

    def lag(self, moment: float) -> None:
        self._lag_left -= moment - self.now
        self.now = moment
