"""One line on a graph of users' metrics."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

MAX_SERIES = 10_000


class Series(NamedTuple):
    """A histogram's numbers are a count for each bucket and then the sum. The others have one number."""

    name: str
    kind: Literal["counter", "gauge", "histogram"]
    description: str
    boundaries: tuple[float, ...]
    tags: tuple[tuple[str, str], ...]


def add_to(table: dict[Series, Sequence[float]], series: Series, numbers: Sequence[float]) -> bool:
    """False if the table is full."""
    earlier = table.get(series)
    if earlier is None and len(table) >= MAX_SERIES:
        return False
    is_sum = earlier is not None and series.kind != "gauge"
    table[series] = [a + b for a, b in zip(earlier or (), numbers, strict=True)] if is_sum else numbers
    return True
