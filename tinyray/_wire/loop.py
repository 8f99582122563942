"""A trio nursery that other threads can hand work to."""

from __future__ import annotations

import contextlib
import os
from _thread import allocate_lock, get_ident
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Generic, TypeVar, TypeVarTuple, cast

import trio

from tinyray._boundary import check_may_block, commit, is_inside, later, run_queued
from tinyray.exceptions import RayError, RaySystemError

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_UNGUARDED = contextlib.nullcontext()


class Loop:
    """Owns the background tasks of one part. Every method may be called from any thread."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._token = trio.lowlevel.current_trio_token()
        self._thread = get_ident()
        self._pid = os.getpid()
        self._calls: dict[LoopCall[Any], None] = {}
        self._closed = False
        self._stop_error = RaySystemError("tinyray was shut down")
        self._deferred = contextlib.ExitStack()

    def defer(self, close: Callable[[], object]) -> None:
        """Call `close` when all the tasks have ended."""
        self._deferred.callback(close)

    @property
    def on_thread(self) -> bool:
        return get_ident() == self._thread

    def call_soon(self, function: Callable[[], object]) -> None:
        """Safe even in a finalizer. Calls of one function that are still waiting are merged."""
        if not self._closed and os.getpid() == self._pid:
            # Trio holds a lock here that its thread needs too, so nothing that may wait must cut in.
            guard = _UNGUARDED if is_inside() or self.on_thread else commit
            with contextlib.suppress(trio.RunFinishedError), guard:
                self._token.run_sync_soon(function, idempotent=True)

    def spawn(self, function: Callable[[*Ts], Awaitable[object]], *args: *Ts) -> None:
        def start() -> None:
            if not self._closed:
                self._nursery.start_soon(function, *args)

        if self.on_thread:
            start()
        else:
            self.call_soon(start)

    def commit(self, work: Callable[[], object]) -> None:
        """Do it in a commit: now, or if a finalizer has cut into the runtime, as soon as that is safe."""
        if is_inside():
            later(work)
            self.call_soon(run_queued)
        else:
            with commit:
                work()

    def submit(self, function: Callable[[*Ts], Awaitable[T]], *args: *Ts) -> LoopCall[T]:
        call: LoopCall[T] = LoopCall(self)
        self._start(call, function, args)
        return call

    def run(self, function: Callable[[*Ts], Awaitable[T]], *args: *Ts) -> T:
        """Block this thread on an async function. An interrupt cancels it."""
        check_may_block()
        call: LoopCall[T] = LoopCall(self)
        try:
            self._start(call, function, args)
            call.wait()
        except BaseException:
            call.cancel()
            raise
        return call.result()

    def _start(self, call: LoopCall[T], function: Callable[..., Awaitable[T]], args: tuple[Any, ...]) -> None:
        async def perform() -> None:
            with call.scope:
                try:
                    call.finish(await function(*args), None)
                except Exception as error:
                    call.finish(None, sole(error))
            self._calls.pop(call, None)

        self._calls[call] = None
        self.call_soon(lambda: self.spawn(perform))  # even on this loop's thread, where a finalizer may be
        if self._closed:
            self._fail_calls()

    def stop(self, error: RaySystemError | None = None) -> None:
        """Those who wait for a call get `error`."""
        self._stop_error = error or self._stop_error
        self.call_soon(self._nursery.cancel_scope.cancel)

    def _fail_calls(self) -> None:
        while self._calls:
            with contextlib.suppress(KeyError):
                call, _ = self._calls.popitem()
                call.finish(None, type(self._stop_error)(*self._stop_error.args))


class LoopCall(Generic[T]):
    """The outcome of `Loop.submit`. Unlike a Future it takes no lock that an interrupt could leave held."""

    def __init__(self, loop: Loop) -> None:
        self.scope = trio.CancelScope()
        self._loop = loop
        self._outcome: tuple[T | None, BaseException | None] | None = None
        self._pending = allocate_lock()
        self._pending.acquire()
        self._listener: Callable[[], None] | None = None

    def finish(self, value: T | None, error: BaseException | None) -> None:
        if self._outcome is None:
            self._outcome = value, error
            self._pending.release()
            if self._listener:
                self._listener()

    def subscribe(self, listener: Callable[[], None]) -> None:
        """`listener` is called at least once after the call has finished."""
        self._listener = listener
        if self._outcome is not None:
            listener()

    def wait(self, seconds: float | None = None) -> bool:
        """Say whether it has finished."""
        check_may_block()
        while self._outcome is None:
            # In short steps, since a signal can slip in just before a wait starts.
            self._pending.acquire(timeout=0.25 if seconds is None else seconds)
            if seconds is not None:
                break
        return self._outcome is not None

    def cancel(self) -> None:
        self._loop._calls.pop(self, None)
        self._loop.call_soon(self.scope.cancel)

    def result(self) -> T:
        assert self._outcome is not None
        (value, error), self._outcome = self._outcome, (None, None)
        if error is None:
            return cast(T, value)
        try:
            raise error.with_traceback(None) if isinstance(error, RayError) else error
        finally:
            del error  # or a cycle would keep the caller's frames, and the refs in them


@contextlib.asynccontextmanager
async def open_loop() -> AsyncIterator[Loop]:
    """Leaving the block cancels whatever was spawned in it."""
    loop = None
    failure = None
    try:
        async with trio.open_nursery() as nursery:
            loop = Loop(nursery)
            try:
                yield loop
            finally:
                loop._closed = True
                nursery.cancel_scope.cancel()
    except ExceptionGroup as group:
        failure = sole(group)
    finally:
        if loop:
            loop._fail_calls()
            loop._deferred.close()
    if failure:
        raise failure


def sole(error: Exception) -> Exception:
    """Undo the groups that nurseries wrap around a lone error."""
    while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error
