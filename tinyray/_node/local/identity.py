"""Which worker a thread belongs to, in local mode."""

from __future__ import annotations

import itertools
from contextvars import ContextVar

from tinyray._core_worker.core_worker import CoreWorker
from tinyray._process import thread_marks

thread_worker: ContextVar[CoreWorker | None] = ContextVar("tinyray_worker", default=None)
by_mark: dict[int, CoreWorker] = {}  # the live workers, for the threads that their code starts

_marks = itertools.cycle(range(1, thread_marks.MAX_MARK))


def assign_mark(worker: CoreWorker) -> int:
    mark = next(mark for mark in _marks if mark not in by_mark)
    by_mark[mark] = worker
    return mark


def own_worker() -> CoreWorker | None:
    """A thread that a task started, perhaps in a pool, can outlive its worker and serve the driver."""
    return thread_worker.get() or by_mark.get(thread_marks.get_mark())
