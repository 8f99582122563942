"""Which `CoreWorker` the calling code uses. It imports nothing, so that even a ref can ask."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

worker: Any = None  # this process's; the fast paths read it directly
by_thread: Callable[[], Any] | None = None  # used instead in local mode, where workers are threads


def find() -> Any:
    return by_thread() if by_thread else worker


def _forget() -> None:
    """A forked child has none of the threads that its parent's session needs."""
    global worker, by_thread
    if found := find():
        found.me.ended = "this process is a fork of the one that called tinyray.init()"
        found.me.is_closed = True
    worker = by_thread = None


os.register_at_fork(after_in_child=_forget)
