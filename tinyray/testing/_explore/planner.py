"""Plans each run of a search from the shape of the last one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from random import Random

from tinyray.testing._explore.choosers import GROUPS, Plan

_SEED_BITS = 24
_STRAGGLER_SHARE = 0.55
_LEAST_TURNS = 3  # with fewer, a group does nothing that could be interrupted
_GOLDEN = 0.6180339887  # its multiples fill the space between 0 and 1 evenly


class Planner:
    def __init__(self, seed: int | None) -> None:
        self._random = Random(seed)
        self._offset = self._random.random()
        self._crash_points = [8]  # of each run so far, after a guess
        self._turns: dict[int, int] = {}
        self._tries: Counter[int] = Counter()

    def learn(self, turns: Mapping[int, int], crash_points: int) -> None:
        self._turns = {group: count for group, count in turns.items() if count >= _LEAST_TURNS}
        self._crash_points.append(crash_points)

    def plan(self) -> Plan:
        """Each group in turn is the straggler, and is held back at each of its turns in turn."""
        random = self._random
        # With a few points to spare, some runs have no crash.
        plan = Plan(random.getrandbits(_SEED_BITS), max(random.choices(self._crash_points, k=2)) * 6 // 5 + 2)
        if not self._turns or random.random() > _STRAGGLER_SHARE:
            return plan
        group = min(self._turns, key=lambda group: (self._tries[group], random.random()))
        self._tries[group] += 1
        share = (self._offset + self._tries[group] * _GOLDEN) % 1
        return plan._replace(straggler=group % GROUPS, turns=1 + int(share * (self._turns[group] - 1)))
