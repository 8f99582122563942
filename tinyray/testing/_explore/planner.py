"""Plans each run of a search from the shape of the last one."""

from __future__ import annotations

from collections import Counter
from random import Random

from tinyray.testing._explore.choosers import GROUPS, Plan, Progress

_SEED_BITS = 24
_STRAGGLER_SHARE = 0.5
_LEAPFROG_SHARE = 0.22
_LEAST_TURNS = 3  # with fewer, a group does nothing that could be interrupted
_GOLDEN = 0.6180339887  # its multiples fill the space between 0 and 1 evenly


class Planner:
    def __init__(self, seed: int | None) -> None:
        self._random = Random(seed)
        self._offset = self._random.random()
        self._crash_points = [8]  # a first guess, and then the count of each run
        self._last = Progress({}, Counter(), Counter())
        self._holds: Counter[int] = Counter()  # by victim
        self._leapfrogs: Counter[int] = Counter()

    def learn(self, progress: Progress, crash_points: int) -> None:
        self._last = progress
        self._crash_points.append(crash_points)

    def plan(self) -> Plan:
        """Over many runs, every group gets to be the victim, and is held back at every point."""
        random, last = self._random, self._last
        # With a few points to spare, some runs have no crash.
        plan = Plan(random.getrandbits(_SEED_BITS), max(random.choices(self._crash_points, k=2)) * 6 // 5 + 2)
        draw = random.random()
        callers = [group for group, count in last.calls.items() if count > 1]
        if draw < _LEAPFROG_SHARE and len(callers) > 1:
            return plan._replace(victim=self._next_of(callers, self._leapfrogs) % GROUPS, is_leapfrog=1)
        groups = [group for group, count in last.turns.items() if count >= _LEAST_TURNS]
        if draw < 1 - _STRAGGLER_SHARE or not groups:
            return plan
        group = self._next_of(groups, self._holds)
        share = (self._offset + self._holds[group] * _GOLDEN) % 1
        return plan._replace(victim=group % GROUPS, turns=1 + int(share * (last.turns[group] - 1)))

    def _next_of(self, groups: list[int], tries: Counter[int]) -> int:
        """Pick the least tried group. Groups of one name are likely to be alike, so each gets fewer tries."""
        names = self._last.names
        alike = Counter(map(names.get, groups))
        group = min(
            groups, key=lambda group: (tries[group] + self._random.random()) * alike[names.get(group)] ** 0.6
        )
        tries[group] += 1
        return group
