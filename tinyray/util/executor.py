"""A `concurrent.futures.Executor` whose calls are tasks."""

from __future__ import annotations

import concurrent.futures as _futures
import contextlib
import functools
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from tinyray._api import checks
from tinyray._api.decorator import remote
from tinyray._api.objects import cancel, wait
from tinyray.exceptions import RayError

__all__ = ["Executor"]

_P = ParamSpec("_P")
_T = TypeVar("_T")


@remote
def _call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


class _Future(_futures.Future[Any]):
    """It is never marked as running, since that would make `cancel` refuse."""

    ref: Any = None

    def result(self, timeout: float | None = None) -> Any:
        if timeout is None and (ref := self.ref) and not self.done():
            wait([ref])  # which lets a task lend its CPU meanwhile
        return super().result(timeout)


class Executor(_futures.Executor):
    """`cancel()` on its futures succeeds until they are done, and kills the worker of a call that runs.

    `options` are a task's, such as `num_cpus`. `max_workers` bounds how many calls run at once.
    """

    def __init__(self, max_workers: int | None = None, **options: Any) -> None:
        self._limit = float("inf") if max_workers is None else checks.whole("max_workers", max_workers, 1)
        self._task = _call.options(**options)
        self._changed = threading.Condition()
        self._waiting: deque[tuple[_Future, Callable[[], Any]]] = deque()
        self._running: set[_Future] = set()
        self._is_shut_down = False

    def submit(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _futures.Future[_T]:
        future = _Future()
        future.add_done_callback(self._end_if_cancelled)
        with self._changed:
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._waiting.append((future, functools.partial(self._task.remote, fn, *args, **kwargs)))
        self._start_waiting()
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """`cancel_futures` ends the calls that are running too."""
        with self._changed:
            self._is_shut_down = True
            unfinished = [*(future for future, _ in self._waiting), *self._running]
        if cancel_futures:
            for future in unfinished:
                future.cancel()
        if wait:
            for future in unfinished:
                with contextlib.suppress(Exception):
                    future.result()
            with self._changed:
                self._changed.wait_for(lambda: not self._running and not self._waiting)

    def _start_waiting(self) -> None:
        while True:
            with self._changed:
                self._changed.notify_all()
                if not self._waiting or len(self._running) >= self._limit:
                    return
                future, start = self._waiting.popleft()
                if future.cancelled():
                    continue
                self._running.add(future)
            try:
                future.ref = start()
                future.ref.future().add_done_callback(functools.partial(self._finished, future))
            except Exception as error:
                self._settle(future, error, None)
            if future.cancelled():
                self._kill(future)

    def _finished(self, future: _Future, outcome: _futures.Future[Any]) -> None:
        error = outcome.exception()
        self._settle(future, error, None if error is not None else outcome.result())
        self._start_waiting()

    def _settle(self, future: _Future, error: BaseException | None, value: Any) -> None:
        future.ref = None
        with contextlib.suppress(_futures.InvalidStateError):  # it was cancelled
            future.set_result(value) if error is None else future.set_exception(error)
        with self._changed:
            self._running.discard(future)

    def _end_if_cancelled(self, future: Any) -> None:
        if future.cancelled():
            future.set_running_or_notify_cancel()  # wakes `wait` and `as_completed`
            self._kill(future)

    def _kill(self, future: _Future) -> None:
        if ref := future.ref:
            with contextlib.suppress(RayError, ValueError):  # its session has ended, and the task with it
                cancel(ref, force=True)
