"""Checks state changes against a table."""

from collections.abc import Mapping
from enum import StrEnum
from typing import TypeVar

S = TypeVar("S", bound=StrEnum)


def advance(table: Mapping[S, tuple[S, ...]], current: S, wanted: S) -> S:
    if wanted not in table[current]:
        raise AssertionError(f"{type(wanted).__name__} cannot go from {current} to {wanted}")
    return wanted
