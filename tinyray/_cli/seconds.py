"""The type of an option that is a length of time."""

import math
from typing import Any

import click


class Seconds(click.FloatRange):
    name = "seconds"

    def __init__(self, most: float = 10**6, *, allows_zero: bool = True) -> None:
        super().__init__(0, most, min_open=not allows_zero)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(seconds := super().convert(value, param, ctx)):
            self.fail("nan is not a number of seconds", param, ctx)
        return seconds
