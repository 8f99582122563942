"""A small seed starts a search. A failure's seed is larger: it spells out one run, which may be shrunk."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from tinyray.testing._explore.choosers import Plan

LARGEST_SMALL_SEED = 2**64 - 1

# The digits are a mark, then numbers in base 9 with a 9 between them, and then a check digit or two.
_MARK = "1"
_LEAST_DIGITS = 21
_CHECK = 97


class Replayed(NamedTuple):
    random_seed: int
    crashes: int
    choices: list[int] | Plan  # a plan, if there are too many to spell out


def encode(run: Replayed) -> int:
    numbers, last = [run.random_seed, run.crashes, isinstance(run.choices, Plan)], 0
    if isinstance(run.choices, Plan):
        numbers += run.choices[1:]
    else:
        for index, choice in enumerate(run.choices):
            if choice:
                numbers += [index - last, choice]
                last = index
    body = int(_MARK + "9".join(map(_in_base_9, numbers)).zfill(_LEAST_DIGITS - 3))
    return body * 100 + body % _CHECK


def decode(seed: int) -> Replayed:
    body, check = divmod(seed, 100)
    parts = str(body).removeprefix(_MARK).split("9")
    if body % _CHECK != check or len(parts) < 3 or len(parts) % 2 == 0 or not all(parts):
        raise ValueError(
            f"{seed} is not a seed that a failure has reported: copy all its digits. "
            f"A seed to start a search from is at most {LARGEST_SMALL_SEED}"
        )
    random_seed, crashes, is_plan, *rest = (int(part, 9) for part in parts)
    if is_plan:
        return Replayed(random_seed, crashes, Plan(random_seed, *rest))
    switches = dict(zip(itertools.accumulate(rest[::2]), rest[1::2], strict=True))
    choices = [switches.get(index, 0) for index in range(max(switches, default=-1) + 1)]
    return Replayed(random_seed, crashes, choices)


def _in_base_9(number: int) -> str:
    return (_in_base_9(number // 9) if number >= 9 else "") + str(number % 9)
