"""Finds the calling code's core worker. It lies below `init`, so that a handle's methods can use it too."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from tinyray._core_worker import current

if TYPE_CHECKING:
    from tinyray._core_worker.core_worker import CoreWorker

find: Callable[[], CoreWorker | None] = current.find
start_session: Callable[[], object] = lambda: None  # noqa: E731 (`session.py` provides it)


def require() -> CoreWorker:
    """The first use starts a cluster."""
    if (found := find()) is None:
        start_session()
        if (found := find()) is None:
            raise NotImplementedError("this is tinyray's own: neither the Ray engine nor explore() has it")
    return found
