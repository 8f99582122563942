"""The ways to decide what goes next, and where a worker crashes.

A chooser is given what is ready, with the natural next step first. So a schedule is a list of small numbers,
and a simple schedule is mostly zeros.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from random import Random
from typing import NamedTuple, Protocol

Turn = tuple[int, int]  # an activity's key, and how many turns it has had

_RANDOM_BITS = 24
_LENGTHS = 64


class Candidate(Protocol):
    key: int  # the same in every schedule
    group: int  # those of a group are fast or slow together
    turns: int
    is_actor_call: bool


class Schedule(NamedTuple):
    choices: list[int]
    steps: dict[Turn, int]  # when each turn came
    crashes: set[Turn]

    @property
    def switches(self) -> int:
        return len(self.choices) - self.choices.count(0)


class Chooser(Protocol):
    def pick(self, ready: Sequence[Candidate]) -> int: ...

    def crashes(self, victim: Candidate) -> bool: ...


class Uniform:
    """Leaves the natural order at some rate, for anything that is ready."""

    def __init__(self, random: Random, crash_points: int) -> None:
        self._random = random
        self._rate = random.choice((1, 1, 0.5, 0.2))
        self._crash_points = crash_points  # about as many as a run has
        self._until_crash = random.randrange(crash_points)

    def pick(self, ready: Sequence[Candidate]) -> int:
        return self._random.randrange(len(ready)) if self._random.random() < self._rate else 0

    def crashes(self, victim: Candidate) -> bool:
        self._until_crash -= 1
        if self._until_crash >= 0:
            return False
        self._until_crash = int(self._crash_points ** self._random.random()) - 1  # often during the recovery
        return True


class Priorities(Uniform):
    """Runs the group of highest priority, and now and then sends that to the back.

    This is PCT (Burckhardt and others, ASPLOS 2010), with a rate in place of a number of change points.
    """

    def __init__(self, random: Random, crash_points: int) -> None:
        super().__init__(random, crash_points)
        self._rate = 2 ** -random.uniform(2, 8)
        self._priorities: dict[int, float] = {}
        self._lowest = 0

    def pick(self, ready: Sequence[Candidate]) -> int:
        priorities, random = self._priorities, self._random.random
        ranks = [priorities.get(one.group) or priorities.setdefault(one.group, random()) for one in ready]
        index = ranks.index(max(ranks))
        if random() < self._rate:
            priorities[ready[index].group] = self._lowest = self._lowest - 1
        return index


class Stragglers(Uniform):
    """Gives some groups a few turns, and then holds them back: for a while, or as long as others can run.

    So a caller can be overtaken many times in a row, which uniform choice next to never brings about.
    """

    def __init__(self, random: Random, crash_points: int) -> None:
        super().__init__(random, crash_points)
        self._counts_calls = random.random() < 0.6  # and not all turns
        self._most_turns = random.choice((3, 6, 16, 100)) * (1 if self._counts_calls else 5)
        self._has_head_start = random.random() < 0.7
        self._resumes_latest = random.random() < 0.6
        self._turns_left: dict[int, float] = {}  # by group
        self._held: dict[int, tuple[int, float]] = {}  # from which step, and until which
        self._step = 0

    def pick(self, ready: Sequence[Candidate]) -> int:
        self._step += 1
        free = [index for index, one in enumerate(ready) if not self._is_held(one.group)]
        if not free:
            holds = [self._held[one.group] for one in ready]
            return holds.index(max(holds) if self._resumes_latest else min(holds))
        if self._has_head_start:
            free = [index for index in free if self._turns_left[ready[index].group] < math.inf] or free
        index = free[super().pick([ready[index] for index in free])]
        one, random = ready[index], self._random.random
        group = one.group
        self._turns_left[group] -= not self._counts_calls or (one.is_actor_call and not one.turns)
        if self._turns_left[group] <= 0:
            self._held[group] = self._step, self._step + (math.inf if random() < 0.7 else 300 ** random())
        return index

    def _is_held(self, group: int) -> bool:
        if hold := self._held.get(group):
            if self._step <= hold[1]:
                return True
            del self._held[group], self._turns_left[group]
        if group not in self._turns_left:
            random = self._random.random
            self._turns_left[group] = int(self._most_turns ** random()) if random() < 0.45 else math.inf
        return False


def draw_seed(source: Random, crash_points: int) -> int:
    """Its last bits say how long a run is, so that crashes fall anywhere in it, and the seed is enough."""
    length = min(_LENGTHS - 1, math.ceil(3 * math.log2(crash_points + 1)))
    return source.getrandbits(_RANDOM_BITS) * _LENGTHS + length


def from_seed(seed: int) -> Chooser:
    random = Random(seed)
    kind = random.choice((Uniform, Priorities, Stragglers, Stragglers))
    return kind(random, math.ceil(2 ** (seed % _LENGTHS / 3)) + 1)


class Replay:
    """Makes the given choices. Then it keeps as close as it can to `model`, or to the natural order."""

    def __init__(self, choices: Sequence[int], model: Schedule | None = None) -> None:
        self._choices = iter(choices)
        self._model = model or Schedule([], {}, set())

    def pick(self, ready: Sequence[Candidate]) -> int:
        if (choice := next(self._choices, None)) is not None:
            return choice if choice < len(ready) else 0
        steps = [self._model.steps.get((one.key, one.turns), math.inf) for one in ready]
        return steps.index(min(steps))

    def crashes(self, victim: Candidate) -> bool:
        choice = next(self._choices, None)
        return (victim.key, victim.turns) in self._model.crashes if choice is None else bool(choice)
