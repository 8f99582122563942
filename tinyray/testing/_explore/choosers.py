"""The ways to decide what goes next, and where a worker crashes.

A chooser is given what is ready, with the natural next step first. So a schedule is a list of small numbers,
and a simple schedule is mostly zeros.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from random import Random
from typing import NamedTuple, Protocol

Turn = tuple[int, int]  # an activity's key, and how many turns it has had

GROUPS = 9**5  # a plan names a group by this remainder, which keeps seeds short


class Candidate(Protocol):
    key: int  # the same in every schedule
    group: int  # those of a group are fast or slow together
    turns: int
    is_actor_call: bool


class Progress(NamedTuple):
    """What each group has done so far in a run."""

    names: dict[int, str]  # the name of its first activity
    turns: Counter[int]
    calls: Counter[int]  # how many calls on actors it has started


class Plan(NamedTuple):
    """All that a random run depends on."""

    seed: int
    crash_points: int  # about as many as a run has
    victim: int = 0  # the group that `Straggler` or `Leapfrog` singles out
    turns: int = 0  # after how many `Straggler` holds it back, or 0 for another chooser
    is_leapfrog: int = 0


class Schedule(NamedTuple):
    choices: list[int]
    steps: dict[Turn, int]  # when each turn came
    crashes: set[Turn]

    @property
    def switches(self) -> int:
        return len(self.choices) - self.choices.count(0)


class Chooser(Protocol):
    def pick(self, ready: Sequence[Candidate], progress: Progress) -> int: ...

    def crashes(self, victim: Candidate) -> bool: ...


class Uniform:
    """Leaves the natural order at some rate, for anything that is ready."""

    def __init__(self, random: Random, plan: Plan) -> None:
        self._random = random
        self._rate = random.choice((1, 1, 0.5, 0.2))
        self._crash_points = plan.crash_points
        self._until_crash = random.randrange(plan.crash_points)

    def pick(self, ready: Sequence[Candidate], progress: Progress) -> int:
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

    def __init__(self, random: Random, plan: Plan) -> None:
        super().__init__(random, plan)
        self._rate = 2 ** -random.uniform(2, 8)
        self._priorities: dict[int, float] = {}
        self._lowest = 0

    def pick(self, ready: Sequence[Candidate], progress: Progress) -> int:
        priorities, random = self._priorities, self._random.random
        ranks = [priorities.get(one.group) or priorities.setdefault(one.group, random()) for one in ready]
        index = ranks.index(max(ranks))
        if random() < self._rate:
            priorities[ready[index].group] = self._lowest = self._lowest - 1
        return index


class Straggler(Uniform):
    """Gives one group some turns, and then holds it back: for a while, or for as long as others can run.

    So a caller can be overtaken many times in a row, which uniform choice almost never does.
    """

    def __init__(self, random: Random, plan: Plan) -> None:
        super().__init__(random, plan)
        self._plan = plan
        self._is_held = False
        self._has_head_start = random.random() < 0.65
        self._hold = math.inf if random.random() < 0.85 else random.randrange(150)  # in steps

    def pick(self, ready: Sequence[Candidate], progress: Progress) -> int:
        own, others = _sides(ready, self._plan.victim)
        if own:
            self._is_held = progress.turns[ready[own[0]].group] >= self._plan.turns
        if self._is_held:
            self._hold -= bool(own)
            allowed = (others or own) if self._hold >= 0 else (own or others)
        else:
            allowed = (own or _all_but_new_calls(ready)) if self._has_head_start else own + others
        return allowed[super().pick([ready[index] for index in allowed], progress)]


class Leapfrog(Uniform):
    """One group and all the others take turns at a few calls on actors each.

    So a caller that reads and then writes can lose the race at every attempt.
    """

    def __init__(self, random: Random, plan: Plan) -> None:
        super().__init__(random, plan)
        self._rate = random.choice((0, 0, 0, 1))
        self._victim = plan.victim
        if random.random() < 0.65:  # a read, and then a write and a read for each update by the others
            first, own, others = 1, 2, random.randint(1, 2)
        else:
            first, own, others = (random.randint(1, 3) for _ in range(3))
        self._calls = {True: own, False: others}
        self._is_victims_turn = True
        self._end_of_turn = first  # in calls of the side whose turn it is

    def pick(self, ready: Sequence[Candidate], progress: Progress) -> int:
        own = sum(count for group, count in progress.calls.items() if group % GROUPS == self._victim)
        made = {True: own, False: progress.calls.total() - own}
        if made[self._is_victims_turn] >= self._end_of_turn:
            side = self._is_victims_turn = not self._is_victims_turn
            self._end_of_turn = made[side] + self._calls[side]
        own_side, other_side = _sides(ready, self._victim)
        allowed = (own_side if self._is_victims_turn else other_side) or _all_but_new_calls(ready)
        return allowed[super().pick([ready[index] for index in allowed], progress)]


def _sides(ready: Sequence[Candidate], victim: int) -> tuple[list[int], list[int]]:
    own = [index for index, one in enumerate(ready) if one.group % GROUPS == victim]
    return own, [index for index in range(len(ready)) if index not in own]


def _all_but_new_calls(ready: Sequence[Candidate]) -> list[int]:
    """These may be what a side waits for, and running them overtakes no call. With none, allow anything."""
    allowed = [index for index, one in enumerate(ready) if one.turns or not one.is_actor_call]
    return allowed or list(range(len(ready)))


def from_plan(plan: Plan) -> Chooser:
    random = Random(plan.seed)
    if plan.is_leapfrog:
        return Leapfrog(random, plan)
    return (Straggler if plan.turns else random.choice((Uniform, Priorities)))(random, plan)


class Replay:
    """Makes the given choices. Then it keeps as close as it can to `model`, or to the natural order."""

    def __init__(self, choices: Sequence[int], model: Schedule | None = None) -> None:
        self._choices = iter(choices)
        self._model = model or Schedule([], {}, set())

    def pick(self, ready: Sequence[Candidate], progress: Progress) -> int:
        if (choice := next(self._choices, None)) is not None:
            return choice if choice < len(ready) else 0
        steps = [self._model.steps.get((one.key, one.turns), math.inf) for one in ready]
        return steps.index(min(steps))

    def crashes(self, victim: Candidate) -> bool:
        choice = next(self._choices, None)
        return (victim.key, victim.turns) in self._model.crashes if choice is None else bool(choice)
