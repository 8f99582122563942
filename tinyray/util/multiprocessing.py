"""`multiprocessing.Pool`, with actors for processes."""

from __future__ import annotations

import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from multiprocessing import TimeoutError
from types import FunctionType
from typing import Any, Self

from tinyray._api import checks, session
from tinyray._api.cluster_info import cluster_resources
from tinyray._objects.serialization import ATOMS
from tinyray.exceptions import ActorDiedError
from tinyray.util._captured import Captured
from tinyray.util._dispatch import Call, SerialThread
from tinyray.util._pool_results import AsyncResult, Callback, Calls, Chunk, ResultIterator, chunked, run_chunk
from tinyray.util._processes import Processes

__all__ = ["AsyncResult", "Pool", "TimeoutError"]

_Function = Callable[..., Any]

_CHUNKS_PER_PROCESS = 4

_keys = itertools.count()


class _ChunkCapturer:
    """Captures the chunks of one map."""

    def __init__(self, processes: Processes, function: _Function) -> None:
        self._processes = processes
        self._function = function
        self._captured: Captured | None = None
        # A closure or a bound method has state, of which each chunk gets a fresh copy.
        self._key = next(_keys) if type(function) is FunctionType and not function.__closure__ else None

    def call(self, calls: Calls) -> Call:
        if all(
            type(args) is tuple and not kwargs and ATOMS.issuperset(map(type, args)) for args, kwargs in calls
        ):
            # Such arguments cannot change or be part of the function, so one pickle of it serves all chunks.
            self._captured = self._captured or self._processes.capture(
                (run_chunk, self._function), "the call"
            )
            return Call((self._captured, [(args, {}) for args, _ in calls]), Chunk(), key=self._key)
        return Call((self._processes.capture((run_chunk, self._function, calls), "the call"),), Chunk())


class Pool:
    """Stands in for `multiprocessing.Pool`.

    It starts a session if there is none. `ray_remote_args` are options for the actors.

    A process that crashes is replaced, and the call that it was running raises a `RayActorError`.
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
        self._processes = processes or cpus  # the standard library's name, which programs read
        self._dispatcher = Processes(
            self._processes, initializer, initargs or (), maxtasksperchild, ray_remote_args or {}
        )
        self._callbacks = SerialThread("tinyray-pool-callbacks")
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._is_closed = False
        self._streams: set[ResultIterator] = set()  # those that have input left
        self._dispatcher.start_all()

    @property
    def _actor_pool(self) -> list[tuple[Any, int]]:
        """Ray's name, which programs read: each actor, and how many chunks it has run."""
        return list(self._dispatcher.call_counts.items())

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
        callback: Callback = None,
        error_callback: Callback = None,
        *,
        kwargs: Mapping[str, Any] | None = None,  # Ray's name for `kwds`
    ) -> AsyncResult:
        self._check_running()
        return self._submit(
            func, [[(tuple(args or ()), kwds or kwargs or {})]], callback, error_callback, True
        )

    def map(self, func: _Function, iterable: Iterable[Any], chunksize: int | None = None) -> Any:
        return self.map_async(func, iterable, chunksize).get()

    def map_async(
        self,
        func: _Function,
        iterable: Iterable[Any],
        chunksize: int | None = None,
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> AsyncResult:
        return self.starmap_async(func, zip(iterable), chunksize, callback, error_callback)

    def starmap(self, func: _Function, iterable: Iterable[Any], chunksize: int | None = None) -> Any:
        return self.starmap_async(func, iterable, chunksize).get()

    def starmap_async(
        self,
        func: _Function,
        iterable: Iterable[Any],
        chunksize: int | None = None,
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> AsyncResult:
        self._check_running()
        items = list(iterable)
        if chunksize is None:
            chunksize = max(1, -(-len(items) // (self._processes * _CHUNKS_PER_PROCESS)))
        chunks = chunked(items, checks.whole("chunksize", chunksize, least=1)) if items else ()
        return self._submit(func, chunks, callback, error_callback, False)

    def imap(self, func: _Function, iterable: Iterable[Any], chunksize: int | None = 1) -> ResultIterator:
        return self._stream(func, iterable, chunksize, in_order=True)

    def imap_unordered(
        self, func: _Function, iterable: Iterable[Any], chunksize: int | None = 1
    ) -> ResultIterator:
        return self._stream(func, iterable, chunksize, in_order=False)

    def _submit(
        self,
        func: _Function,
        chunks: Iterable[Calls],
        callback: Callback,
        on_error: Callback,
        is_single: bool,
    ) -> AsyncResult:
        calls = [*map(_ChunkCapturer(self._dispatcher, func).call, chunks)]
        result = AsyncResult([call.future for call in calls], callback, on_error, is_single, self._callbacks)
        self._dispatcher.submit(calls)
        return result

    def _stream(
        self, func: _Function, items: Iterable[Any], size: int | None, in_order: bool
    ) -> ResultIterator:
        inputs = chunked(zip(items), checks.whole("chunksize", 1 if size is None else size, least=1))
        start = functools.partial(self._start, _ChunkCapturer(self._dispatcher, func))
        stream = ResultIterator(
            inputs, start, self._end_input, self._failed_item, 2 * self._processes, in_order
        )
        with self._lock:
            self._check_running()
            self._streams.add(stream)
        if type(items) in (list, tuple):  # they exist already, and so are captured now
            stream.feed_all_now()
        else:
            stream.feed()
        return stream

    def _start(self, capturer: _ChunkCapturer, calls: Calls) -> Chunk:
        self._dispatcher.submit([call := capturer.call(calls)])
        return call.future

    def _end_input(self, stream: ResultIterator | None) -> None:
        """A closed pool lets its processes end only when no `imap` has input left."""
        with self._lock:
            self._streams.discard(stream)
            self._changed.notify_all()
            has_all_work = self._is_closed and not self._streams
        if has_all_work:
            self._dispatcher.close()

    def _check_running(self) -> None:
        if self._is_closed:
            raise ValueError("Pool not running")

    def _mark_closed(self) -> list[ResultIterator]:
        with self._lock:
            self._is_closed = True
            return list(self._streams)

    def close(self) -> None:
        """Take no more work. The processes end when they have done what they were given."""
        for stream in self._mark_closed():
            stream.feed(to_the_end=True)
        self._end_input(None)

    def terminate(self) -> None:
        for stream in self._mark_closed():
            stream.stop(ActorDiedError("the pool was terminated before it had read all of its input"))
        self._dispatcher.terminate()

    def join(self) -> None:
        if not self._is_closed:
            raise ValueError("Pool is still running")
        with self._lock:
            self._changed.wait_for(lambda: not self._streams)
        self._dispatcher.join()
        self._callbacks.join()

    def __enter__(self) -> Self:
        self._check_running()
        return self

    def __exit__(self, *_: object) -> None:
        self.terminate()
