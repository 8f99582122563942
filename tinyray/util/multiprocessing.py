"""`multiprocessing.Pool`, with actors for processes."""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
import os
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from multiprocessing import TimeoutError
from multiprocessing.pool import RemoteTraceback  # type: ignore[attr-defined]
from typing import Any, NamedTuple, Self

from tinyray._api import checks, session
from tinyray._api.cluster_info import cluster_resources
from tinyray._api.decorator import remote
from tinyray._api.killing import kill
from tinyray._api.objects import get, wait

__all__ = ["AsyncResult", "Pool", "TimeoutError"]

_Function = Callable[..., Any]
_Callback = Callable[[Any], object] | None
_Calls = list[tuple[Iterable[Any], Mapping[str, Any]]]

_CHUNKS_PER_PROCESS = 4


class _Raised(NamedTuple):
    error: BaseException
    trace: str = ""

    def exception(self) -> BaseException:
        if self.trace:
            self.error.__cause__ = RemoteTraceback(f"\n{self.trace}")
        return self.error


class _PoolProcess:
    def __init__(self, initializer: _Function | None, initargs: Iterable[Any]) -> None:
        if initializer:
            initializer(*initargs)

    def run(self, function: _Function, calls: _Calls) -> list[Any]:
        outcomes = []
        for args, kwargs in calls:
            try:
                outcomes.append(function(*args, **kwargs))
            except Exception as error:
                outcomes.append(_Raised(error, traceback.format_exc()))
        return outcomes


_RemoteProcess = remote(num_cpus=0, max_restarts=-1, scheduling_strategy="SPREAD")(_PoolProcess)


def _outcomes(chunk: Future[list[Any]], size: int) -> list[Any]:
    return chunk.result() if (error := chunk.exception()) is None else [_Raised(error)] * size


class AsyncResult:
    """It is ready when every call has finished. `error_callback` hears of the first failure at once."""

    def __init__(
        self, chunks: list[Future[list[Any]]], callback: _Callback, error_callback: _Callback, is_single: bool
    ) -> None:
        self._chunks = chunks
        self._callbacks = callback, error_callback
        self._is_single = is_single
        self._lock = threading.Lock()
        self._unfinished = len(chunks)
        self._error: BaseException | None = None
        self._done = threading.Event()
        for chunk in chunks:
            chunk.add_done_callback(self._chunk_done)
        if not chunks:
            self._finish()

    def _chunk_done(self, chunk: Future[list[Any]]) -> None:
        raised = next((outcome for outcome in _outcomes(chunk, 1) if type(outcome) is _Raised), None)
        with self._lock:
            if raised and self._error is None:
                self._error = raised.exception()
                _call_back(self._callbacks[1], self._error)
            self._unfinished -= 1
            if not self._unfinished:
                self._finish()

    def _finish(self) -> None:
        if self._error is None:
            values = [value for chunk in self._chunks for value in chunk.result()]
            self._value = values[0] if self._is_single else values
            _call_back(self._callbacks[0], self._value)
        self._chunks = []
        self._done.set()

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


def _call_back(callback: _Callback, value: object) -> None:
    try:
        if callback:
            callback(value)
    except Exception:
        logging.getLogger("tinyray").exception("a pool's callback raised")


class _Results:
    """What `imap` returns. It reads its input only a few chunks ahead of the results that were taken."""

    def __init__(self, pool: Pool, function: _Function, chunks: Iterator[_Calls], in_order: bool) -> None:
        self._pool, self._function, self._chunks, self._in_order = pool, function, chunks, in_order
        self._running: list[tuple[Any, int]] = []
        self._ready: deque[Any] = deque()
        self.start(len(pool._actor_pool))

    def start(self, count: int | None) -> None:
        for calls in itertools.islice(self._chunks, count):
            self._running.append((self._pool._start(self._function, calls), len(calls)))

    def __iter__(self) -> Self:
        return self

    def next(self, timeout: float | None = None) -> Any:
        if not self._ready:
            if not self._running:
                self._pool._streams.discard(self)
                raise StopIteration
            refs = [ref for ref, _ in self._running[: 1 if self._in_order else None]]
            if not (done := wait(refs, timeout=timeout)[0]):
                raise TimeoutError(f"the next result did not come within {timeout} s")
            ref, size = self._running.pop(refs.index(done[0]))
            self._ready += _outcomes(ref.future(), size)
            self.start(1)
        outcome = self._ready.popleft()
        return self._pool._failed_item(outcome.exception()) if type(outcome) is _Raised else outcome

    __next__ = next


class Pool:
    """It starts a session if there is none. `ray_remote_args` are options for the actors.

    A process that crashes is replaced, and the calls that it had been sent raise a `RayActorError`.
    """

    _init: Callable[..., object] = staticmethod(session.init)

    def __init__(
        self,
        processes: int | None = None,
        initializer: _Function | None = None,
        initargs: Iterable[Any] | None = (),
        maxtasksperchild: int | None = None,
        context: object = None,
        ray_address: str | None = None,
        ray_remote_args: dict[str, Any] | None = None,
    ) -> None:
        for name, value in (("processes", processes), ("maxtasksperchild", maxtasksperchild)):
            if value is not None:
                checks.whole(name, value, least=1)
        if not session.is_initialized():
            self._init(ray_address, num_cpus=processes if self._starts_cluster(ray_address) else None)
        cpus = int(cluster_resources().get("CPU", 0))
        if (processes or 1) > cpus:
            raise ValueError(f"a pool of {processes or 1} processes needs as many CPUs, and there are {cpus}")
        process = _RemoteProcess.options(**(ray_remote_args or {}))
        self._new_actor = functools.partial(process.remote, initializer, tuple(initargs or ()))
        self._most_chunks = maxtasksperchild
        self._lock = threading.RLock()
        self._is_closed = False
        self._streams: set[_Results] = set()
        self._retiring: dict[Any, Any] = {}  # the ref that settles when it has ended, and the actor
        self._actor_pool = deque((self._new_actor(), 0) for _ in range(processes or cpus))
        get([actor.__ray_ready__.remote() for actor, _ in self._actor_pool])

    @staticmethod
    def _starts_cluster(address: str | None) -> bool:
        return address == "local" or (address is None and not os.environ.get("TINYRAY_ADDRESS"))

    @staticmethod
    def _failed_item(error: BaseException) -> Any:
        raise error

    def apply(self, func: _Function, args: Any = (), kwds: Any = None, *, kwargs: Any = None) -> Any:
        return self.apply_async(func, args, kwds or kwargs).get()

    def apply_async(
        self,
        func: _Function,
        args: Iterable[Any] | None = (),
        kwds: Mapping[str, Any] | None = None,
        callback: _Callback = None,
        error_callback: _Callback = None,
        *,
        kwargs: Mapping[str, Any] | None = None,  # Ray's name for `kwds`
    ) -> AsyncResult:
        chunk = self._start(func, [(args or (), kwds or kwargs or {})]).future()
        return AsyncResult([chunk], callback, error_callback, is_single=True)

    def map(self, func: _Function, iterable: Iterable[Any], chunksize: int | None = None) -> Any:
        return self.map_async(func, iterable, chunksize).get()

    def map_async(
        self,
        func: _Function,
        iterable: Iterable[Any],
        chunksize: int | None = None,
        callback: _Callback = None,
        error_callback: _Callback = None,
    ) -> AsyncResult:
        return self.starmap_async(func, zip(iterable), chunksize, callback, error_callback)

    def starmap(self, func: _Function, iterable: Iterable[Any], chunksize: int | None = None) -> Any:
        return self.starmap_async(func, iterable, chunksize).get()

    def starmap_async(
        self,
        func: _Function,
        iterable: Iterable[Any],
        chunksize: int | None = None,
        callback: _Callback = None,
        error_callback: _Callback = None,
    ) -> AsyncResult:
        self._check_running()
        items = list(iterable)
        if chunksize is None:
            chunksize = max(1, -(-len(items) // (len(self._actor_pool) * _CHUNKS_PER_PROCESS)))
        chunks = [self._start(func, calls).future() for calls in _chunked(items, chunksize)]
        return AsyncResult(chunks, callback, error_callback, is_single=False)

    def imap(self, func: _Function, iterable: Iterable[Any], chunksize: int | None = 1) -> _Results:
        return self._stream(func, iterable, chunksize, in_order=True)

    def imap_unordered(self, func: _Function, iterable: Iterable[Any], chunksize: int | None = 1) -> _Results:
        return self._stream(func, iterable, chunksize, in_order=False)

    def _stream(self, func: _Function, items: Iterable[Any], size: int | None, in_order: bool) -> _Results:
        self._check_running()
        results = _Results(self, func, _chunked(zip(items), 1 if size is None else size), in_order)
        self._streams.add(results)
        return results

    def _start(self, function: _Function, calls: _Calls) -> Any:
        with self._lock:
            self._check_running()
            actor, used = self._actor_pool[0]
            ref = actor.run.remote(function, calls)
            if used + 1 == self._most_chunks:
                self._retire(actor)
                self._actor_pool[0] = self._new_actor(), 0
            else:
                self._actor_pool[0] = actor, used + 1
            self._actor_pool.rotate(-1)
            return ref

    def _retire(self, actor: Any) -> None:
        ended = actor.__ray_terminate__.remote()
        self._retiring[ended] = actor
        ended.future().add_done_callback(lambda _: self._retiring.pop(ended, None))

    def _check_running(self) -> None:
        if self._is_closed:
            raise ValueError("Pool not running")

    def close(self) -> None:
        """Take no more work. The processes end when they have done what they were given."""
        with self._lock:
            if not self._is_closed:
                while self._streams:
                    self._streams.pop().start(None)
                self._is_closed = True
                for actor, _ in self._actor_pool:
                    self._retire(actor)

    def terminate(self) -> None:
        with contextlib.suppress(ValueError):  # its session has ended, and the actors with it
            self._streams.clear()
            self.close()
            for actor in list(self._retiring.values()):
                kill(actor)

    def join(self) -> None:
        if not self._is_closed:
            raise ValueError("Pool is still running")
        if endings := list(self._retiring):
            wait(endings, num_returns=len(endings))

    def __enter__(self) -> Self:
        self._check_running()
        return self

    def __exit__(self, *_: object) -> None:
        self.terminate()


def _chunked(arguments: Iterable[Any], size: int) -> Iterator[_Calls]:
    checks.whole("chunksize", size, least=1)
    calls = ((args, {}) for args in arguments)  # type: ignore[var-annotated]
    return iter(lambda: list(itertools.islice(calls, size)), [])
