"""Which workers may crash in a run, and how many more."""

from __future__ import annotations

from tinyray.testing._explore.activities import Process
from tinyray.testing._explore.scheduler import Scheduler
from tinyray.testing._explore.work import Actor, Call


class Crashes:
    def __init__(self, most: int, hits_anything: bool) -> None:
        self.points = 0  # how often a crash was possible so far
        self._left = most
        self._hits_anything = hits_anything

    def may_hit(self, process: Process) -> bool:
        work = process.work
        if isinstance(work, Actor):
            return bool(work.restarts or self._hits_anything) and not work.ending
        if isinstance(work, Call):
            return bool(work.retries or self._hits_anything) and not (work.is_cancelled or work.is_settled)
        return False

    def decide(self, scheduler: Scheduler) -> bool:
        self.points += 1
        crashes = self._left > 0 and scheduler.decide_crash()
        self._left -= crashes
        return crashes
