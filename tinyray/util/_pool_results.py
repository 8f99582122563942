"""What the methods of `Pool` return."""

from __future__ import annotations

import contextvars
import functools
import itertools
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from multiprocessing import TimeoutError
from multiprocessing.pool import RemoteTraceback  # type: ignore[attr-defined]
from typing import Any, NamedTuple, Self

from tinyray._boundary import is_interrupt
from tinyray.util._dispatch import SerialThread

Callback = Callable[[Any], object] | None
Calls = list[tuple[Iterable[Any], Mapping[str, Any]]]
Chunk = Future[list[Any]]

_MOST_UNREAD_CHUNKS = 1024


class _Raised(NamedTuple):
    error: BaseException
    trace: str = ""

    def exception(self) -> BaseException:
        if self.trace:
            BaseException.__setattr__(self.error, "__cause__", RemoteTraceback(f"\n{self.trace}"))
        return self.error


def run_chunk(function: Callable[..., Any], calls: Calls) -> list[Any]:
    outcomes = []
    for args, kwargs in calls:
        try:
            outcomes.append(function(*args, **kwargs))
        except Exception as error:
            outcomes.append(_Raised(error, traceback.format_exc()))
    return outcomes


def _outcomes(chunk: Chunk, size: int) -> list[Any]:
    return chunk.result() if (error := chunk.exception()) is None else [_Raised(error)] * size


class AsyncResult:
    """What a pool's `*_async` methods return.

    It is ready when every call has finished. `error_callback` hears of the first failure at once.
    """

    def __init__(
        self,
        chunks: list[Chunk],
        callback: Callback,
        error_callback: Callback,
        is_single: bool,
        callback_thread: SerialThread,
    ) -> None:
        self._chunks = chunks
        self._callback, self._error_callback = callback, error_callback
        self._is_single = is_single
        self._callback_thread = callback_thread
        self._lock = threading.Lock()
        self._unfinished = len(chunks)
        self._error: BaseException | None = None
        self._done = threading.Event()
        for chunk in chunks:
            chunk.add_done_callback(self._chunk_done)
        if not chunks:
            self._finish()

    def _chunk_done(self, chunk: Chunk) -> None:
        raised = next((outcome for outcome in _outcomes(chunk, 1) if type(outcome) is _Raised), None)
        with self._lock:
            if raised and self._error is None:
                self._error = raised.exception()
                self._call_back(self._error_callback, self._error)
            self._unfinished -= 1
            if not self._unfinished:
                self._finish()

    def _finish(self) -> None:
        callback = self._error_callback
        if self._error is None:
            values = [value for chunk in self._chunks for value in chunk.result()]
            self._value = values[0] if self._is_single else values
            self._call_back(callback := self._callback, self._value)
        self._chunks = []
        if callback is None:
            self._done.set()
        else:
            self._callback_thread.hand(self._done.set)  # after the callback has run

    def _call_back(self, callback: Callback, value: object) -> None:
        if callback is not None:
            self._callback_thread.hand(functools.partial(callback, value))

    def wait(self, timeout: float | None = None) -> None:
        self._done.wait(timeout)

    def ready(self) -> bool:
        return self._done.is_set()

    def successful(self) -> bool:
        if not self.ready():
            raise ValueError(f"{self!r} not ready")
        return self._error is None

    def get(self, timeout: float | None = None) -> Any:
        if not self._done.wait(timeout):
            raise TimeoutError(f"the result did not come within {timeout} s")
        if self._error is not None:
            raise self._error
        return self._value


class ResultIterator:
    """What `imap` returns. Like the standard library's, it reads its input on another thread.

    It reads only as fast as the processes work, and stops when many results lie unread.
    """

    def __init__(
        self,
        inputs: Iterator[Calls],
        start: Callable[[Calls], Chunk],
        on_input_end: Callable[[ResultIterator], object],
        failed_item: Callable[[BaseException], Any],
        most_running: int,
        in_order: bool,
    ) -> None:
        self._inputs, self._start, self._on_input_end = inputs, start, on_input_end
        self._failed_item, self._most_running, self._in_order = failed_item, most_running, in_order
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._finished: dict[int, list[Any]] = {}  # the outcomes of each chunk, by its turn to be read
        self._current: deque[Any] = deque()
        self._started_count = self._finished_count = self._read_count = 0
        self._most_unread: float = _MOST_UNREAD_CHUNKS
        self._has_input = True
        self._is_feeding = False
        self._context = contextvars.copy_context()

    def feed_all_now(self) -> None:
        while self._has_input:
            self._feed_one()

    def feed(self, *, to_the_end: bool = False) -> None:
        with self._lock:
            if to_the_end:
                self._most_unread = float("inf")
            has_room = self._started_count - self._read_count <= self._most_unread / 2
            if self._has_input and has_room and not self._is_feeding:
                self._is_feeding = True
                feed = functools.partial(self._context.copy().run, self._feed)
                threading.Thread(target=feed, name="tinyray-pool-input", daemon=True).start()

    def stop(self, error: BaseException | None) -> None:
        """Read no more input. The reader gets `error` after the results so far."""
        with self._lock:
            if not self._has_input:
                return
            if error is not None:
                self._started_count += 1
                self._record(self._started_count - 1, [_Raised(error)])
            self._has_input = False
            self._changed.notify_all()
        self._on_input_end(self)

    def _feed(self) -> None:
        while True:
            with self._lock:
                while self._has_input and self._started_count - self._finished_count >= self._most_running:
                    self._changed.wait()
                if not self._has_input or self._started_count - self._read_count >= self._most_unread:
                    self._is_feeding = False
                    return
            try:
                self._feed_one()
            except BaseException as error:  # such as SystemExit, which would end this thread in silence
                self.stop(error)

    def _feed_one(self) -> None:
        try:
            calls = next(self._inputs, None)
        except Exception as error:
            if is_interrupt(error):
                raise
            return self.stop(error)
        if calls is None or not self._has_input:
            return self.stop(None)
        try:
            chunk = self._start(calls)
        except TypeError as error:  # it will not pickle, which fails these items only
            (chunk := Chunk()).set_exception(error)
        with self._lock:
            index, self._started_count = self._started_count, self._started_count + 1
        size = len(calls)
        return chunk.add_done_callback(lambda done: self._record(index, _outcomes(done, size)))

    def _record(self, index: int, outcomes: list[Any]) -> None:
        with self._lock:
            self._finished[index if self._in_order else self._finished_count] = outcomes
            self._finished_count += 1
            self._changed.notify_all()

    def __iter__(self) -> Self:
        return self

    def next(self, timeout: float | None = None) -> Any:
        with self._lock:
            if not self._changed.wait_for(self._can_answer, timeout):
                raise TimeoutError(f"the next result did not come within {timeout} s")
            if not self._current:
                if self._read_count not in self._finished:
                    raise StopIteration
                self._current += self._finished.pop(self._read_count)
                self._read_count += 1
                self.feed()
            outcome = self._current.popleft()
        return self._failed_item(outcome.exception()) if type(outcome) is _Raised else outcome

    __next__ = next

    def _can_answer(self) -> bool:
        is_at_end = not self._has_input and self._read_count == self._started_count
        return bool(self._current) or self._read_count in self._finished or is_at_end


def chunked(arguments: Iterable[Any], size: int) -> Iterator[Calls]:
    calls = ((args, {}) for args in arguments)  # type: ignore[var-annotated]
    return iter(lambda: list(itertools.islice(calls, size)), [])
