"""Makes a trio run repeat exactly. This is the only module that touches trio's private names."""

from __future__ import annotations

import gc
from collections.abc import Awaitable, Callable
from typing import Any

import trio
import trio.testing
from trio._core import _run

_scheduler: Any = _run


def run_repeatably(seed: int, main: Callable[[], Awaitable[object]]) -> None:
    """The seed orders the tasks that are ready together. The collector is off: it would pick its moments."""
    was_deterministic, was_collecting = _scheduler._ALLOW_DETERMINISTIC_SCHEDULING, gc.isenabled()
    _scheduler._ALLOW_DETERMINISTIC_SCHEDULING = True
    _scheduler._r.seed(seed)
    gc.disable()
    try:
        trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    finally:
        _scheduler._ALLOW_DETERMINISTIC_SCHEDULING = was_deterministic
        if was_collecting:
            gc.enable()
