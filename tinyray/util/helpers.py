"""Takes many results as they become ready."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tinyray._api import checks
from tinyray._api.objects import get, wait

__all__ = ["as_completed", "map_unordered"]


def as_completed(
    refs: Sequence[Any], *, chunk_size: int = 10, yield_obj_refs: bool = False, **kwargs: Any
) -> Iterator[Any]:
    """The values, or the refs, as each `chunk_size` of them is ready. `kwargs` go to `wait`."""
    return _drain(iter(list(refs)), None, chunk_size, yield_obj_refs, kwargs)


def map_unordered(
    fn: Any,
    items: Iterable[Any],
    *,
    backpressure_size: int | None = 100,
    chunk_size: int = 10,
    yield_obj_refs: bool = False,
    **kwargs: Any,
) -> Iterator[Any]:
    """`as_completed` of `fn.remote(item)` for each item, with at most `backpressure_size` under way."""
    if backpressure_size is not None:
        checks.whole("backpressure_size", backpressure_size, least=1)
    return _drain(map(fn.remote, items), backpressure_size, chunk_size, yield_obj_refs, kwargs)


def _drain(refs: Iterator[Any], most: int | None, chunk: int, as_refs: bool, kwargs: Any) -> Iterator[Any]:
    checks.whole("chunk_size", chunk, least=1)
    if "num_returns" in kwargs:
        raise ValueError("num_returns cannot be given here: use chunk_size")
    pending: list[Any] = []
    while pending := pending + list(itertools.islice(refs, most and most - len(pending))):
        ready, pending = wait(pending, num_returns=min(chunk, len(pending)), **kwargs)
        if most is None and pending:
            # A `wait` costs as much as its list is long, so take all that is ready in one.
            more, pending = wait(pending, **{**kwargs, "num_returns": len(pending), "timeout": 0})
            ready += more
            del more
        ready.reverse()  # taken from the end, so that each ref is let go once it is yielded
        while ready:
            some = [ready.pop() for _ in range(min(chunk, len(ready)))]
            yield from some if as_refs else get(some)
