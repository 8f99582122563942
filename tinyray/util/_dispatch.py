"""Keeps the calls of a pool or an executor in one queue, and starts each when there is room for it."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, InvalidStateError
from typing import Any

from tinyray._api.session import is_initialized
from tinyray._boundary import is_interrupt
from tinyray.exceptions import RaySystemError

logger = logging.getLogger("tinyray")


class SerialThread:
    """Runs what it is handed, in order, on a thread that exists only while there is work."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._work: deque[Callable[[], object]] = deque()
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()

    def hand(self, work: Callable[[], object]) -> None:
        with self._lock:
            self._work.append(work)
            if self._thread is None:
                thread = threading.Thread(target=self._run, name=self._name, daemon=True)
                thread.start()
                self._thread = thread

    def join(self) -> None:
        if (thread := self._thread) and thread is not threading.current_thread():
            thread.join()

    def _run(self) -> None:
        while True:
            with self._lock:
                if not self._work:
                    self._thread = None
                    return
            try:
                self._work.popleft()()
            except BaseException:
                logger.exception("a callback on %s raised", self._name)


class Call:
    def __init__(self, arguments: tuple[Any, ...], future: Future[Any], **keywords: Any) -> None:
        self.arguments = arguments
        self.keywords = keywords
        self.future = future
        self.context = contextvars.copy_context()  # so that it starts in its submitter's nursery
        self.actor: Any = None  # the one that runs it, in a pool of processes
        self.ref: Any = None


class Dispatcher:
    """A subclass says where calls run. Futures' callbacks run on the runtime's thread, and must not block."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # not `with self._changed`, which an interrupt can leave locked
        self._changed = threading.Condition(self._lock)
        self._waiting: deque[Call] = deque()
        self._running: set[Call] = set()

    def _reserve_slot(self, call: Call) -> bool:
        """Reserve room for the call, and say whether there was any. It is called under the lock."""
        raise NotImplementedError

    def _start(self, call: Call) -> Any:
        raise NotImplementedError

    def _release_slot(self, call: Call, error: BaseException | None) -> None:
        """Give back what `_reserve_slot` took. It is called under the lock."""

    def _interrupt(self, call: Call) -> None:
        raise NotImplementedError

    def _error_for_user(self, error: BaseException) -> BaseException:
        return error

    def submit(self, calls: Iterable[Call]) -> None:
        with self._lock:
            self._waiting += calls
        self._start_waiting()

    def cancel(self, call: Call) -> None:
        """End a call whose future has been cancelled, if it runs."""
        with self._lock:
            if call.ref is not None:
                with contextlib.suppress(RaySystemError, ValueError):  # the call ended with its session
                    self._interrupt(call)

    def unfinished(self) -> list[Call]:
        with self._lock:
            return [*self._waiting, *self._running]

    def join(self) -> None:
        with self._lock:
            self._changed.wait_for(lambda: not self._waiting and not self._running)

    def _start_waiting(self) -> None:
        while True:
            claimed: list[Call] = []
            try:
                self._claim_next(claimed)
                if not claimed:
                    return
                call = claimed[0]
                call.ref = call.context.run(self._start, call)
                call.ref.future().add_done_callback(functools.partial(self._on_outcome, call))
            except BaseException as error:
                for call in claimed:
                    self._finish(call, error, None)
                if not isinstance(error, Exception) or is_interrupt(error):
                    self._start_or_fail_waiting()
                    raise
            else:
                if call.future.cancelled():
                    self.cancel(call)

    def _claim_next(self, claimed: list[Call]) -> None:
        """Put the next call that can start into `claimed`. An interrupt could lose a returned value."""
        with self._lock:
            while self._waiting and self._waiting[0].future.cancelled():
                self._waiting.popleft()
            if not self._waiting:
                self._changed.notify_all()
            elif self._reserve_slot(self._waiting[0]):
                claimed += [self._waiting[0]]
                del self._waiting[0]
                self._running.update(claimed)

    def _on_outcome(self, call: Call, outcome: Future[Any]) -> None:
        error = outcome.exception()
        self._finish(call, error, outcome.result() if error is None else None)
        self._start_or_fail_waiting()

    def _start_or_fail_waiting(self) -> None:
        if is_initialized():
            self._start_waiting()
        else:  # a call now would start a new session
            self._fail_waiting(RaySystemError("the session ended before this call could start"))

    def _finish(self, call: Call, error: BaseException | None, result: Any) -> None:
        with self._lock:
            call.ref, call.arguments = None, ()
            self._release_slot(call, error)
        if error is None:
            try:
                result = result.open()
            except Exception as problem:
                error = RaySystemError(f"a result would not unpickle: {type(problem).__name__}: {problem}")
        with contextlib.suppress(InvalidStateError):  # it was cancelled
            if error is None:
                call.future.set_result(result)
            else:
                call.future.set_exception(self._error_for_user(error))
        with self._lock:
            self._running.discard(call)
            self._changed.notify_all()

    def _fail_waiting(self, error: BaseException) -> None:
        with self._lock:
            calls, self._waiting = self._waiting, deque()
            self._running.update(calls)
        for call in calls:
            self._finish(call, error, None)
