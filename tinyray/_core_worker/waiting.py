"""Waiting for refs: on a thread, which reads replies meanwhile, or in an asyncio or trio task."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Awaitable, Callable, Sequence
from threading import get_ident
from time import monotonic, time
from typing import Any

import trio

from tinyray._boundary import check_may_block, commit, is_inside, later, run_queued
from tinyray._core_worker.identity import Identity
from tinyray._core_worker.reading import Reader
from tinyray._core_worker.ref import Ref
from tinyray._core_worker.results import Results
from tinyray._core_worker.scopes import NurseryScope, RunningCall, Scopes
from tinyray._model.payloads import Failure
from tinyray._wire.loop import LoopCall

_LONGEST_SLEEP_SECONDS = 0.25  # a signal can slip in just before a sleep starts
_BRIEF_WAIT_SECONDS = 0.001  # not worth lending a CPU for
_MOST_BRIEF_WAITS = 1000  # while an owner has yet to say whether a borrowed ref is ready


class Waiter:
    """One wait until `needed` more refs are ready. It is a listener on each."""

    has_deadline = False
    was_aborted = False
    error: Exception | None = None  # that ends it
    # Only in a worker:
    thread: int
    call: RunningCall | None
    since: float

    def __init__(
        self,
        waits: Waits,
        refs: Sequence[Ref],
        needed: int,
        stop_at_failure: bool,
        wake_task: Callable[[], None] | None = None,
    ) -> None:
        self.refs = refs
        self.needed = needed
        self._waits = waits
        self._stop_at_failure = stop_at_failure
        self._wake_task = wake_task
        self._nursery: NurseryScope | None = waits.scopes.check_nursery()
        self._has_entered = False

    def __call__(self, ref: Ref) -> None:
        self.needed -= 1
        if self.needed == 0 or (self._stop_at_failure and type(ref._payload) is Failure):
            self._finish()

    @property
    def is_async(self) -> bool:
        return self._wake_task is not None

    @property
    def is_timed(self) -> bool:
        return self.has_deadline or (self._nursery is not None and self._nursery.is_timed)

    def fail(self, error: Exception) -> None:
        if self._has_entered and self.needed > 0:
            self.error = error
            self._finish()

    def _abort_with_nursery(self) -> None:
        self.was_aborted = True
        self._finish()

    def _finish(self) -> None:
        self.needed = 0
        if self._wake_task:
            self._wake_task()
        else:
            self._waits.reader.wake(self)

    def enter(self) -> None:
        waits = self._waits
        if waits.me.ended:
            waits.me.check_running()
        self._has_entered = True
        waits.me.wait_count += 1
        if waits.on_wait:
            self.thread, self.call, self.since = get_ident(), waits.scopes.running_call(), time()
            waits.active[self] = None
            waits.on_wait()
        for ref in self.refs:
            if ref._payload is None:
                waits.results.listen(ref, self)
            else:
                self(ref)
        if self._nursery:
            self._nursery.add_sleeper(self._abort_with_nursery)
        if self._wake_task:
            waits.reader.watch(+1)

    def leave(self) -> None:
        """Undo `enter`, if that happened and is not yet undone."""
        if not self._has_entered:
            return
        self._has_entered, waits = False, self._waits
        if waits.active:
            waits.active.pop(self, None)
        for ref in self.refs:
            if ref._listeners:
                waits.results.unlisten(ref, self)
        if self._nursery:
            self._nursery.sleepers.pop(self._abort_with_nursery, None)
        if waits.me.blocked:
            waits.me.set_blocked(self, False)
        if self._wake_task:
            waits.reader.watch(-1)
        waits.reader.hand_over()

    def abort(self) -> None:
        self._waits.reader.end_turn(self, [])
        self.leave()


class Waits:
    """Its methods are user stages."""

    def __init__(self, me: Identity, reader: Reader, results: Results, scopes: Scopes) -> None:
        self.me = me
        self.reader = reader
        self.results = results
        self.scopes = scopes
        self.active: dict[Waiter, None] = {}  # kept only if there is an `on_wait`
        self.on_wait: Callable[[], None] | None = None

    def block(self, refs: Sequence[Ref], count: int, deadline: float, stop_at_failure: bool) -> bool:
        """Until `count` of these are ready. False at the deadline."""
        check_may_block()
        me, reader = self.me, self.reader
        waiter = Waiter(self, refs, count, stop_at_failure)
        waiter.has_deadline = deadline < math.inf
        may_lend, sleeps = me.on_blocked is not None, 0
        try:
            with commit:
                waiter.enter()
                if may_lend and me.lease_requests and waiter.needed > 0 and not self.results.unasked:
                    may_lend = False
                    me.set_blocked(waiter, True)
                lock = reader.take_turn(waiter)
            while True:
                longest = _BRIEF_WAIT_SECONDS if may_lend else _LONGEST_SLEEP_SECONDS
                seconds = max(0, min(longest, deadline - monotonic())) if waiter.needed > 0 else 0
                events = reader.sleep(lock, seconds)
                with commit:
                    reader.end_turn(waiter, events)
                    if waiter.needed <= 0 or not seconds:
                        waiter.leave()
                        break
                    sleeps += 1
                    if may_lend and (not self.results.unasked or sleeps > _MOST_BRIEF_WAITS):
                        may_lend = False
                        me.set_blocked(waiter, True)
                    lock = reader.take_turn(waiter)
        except BaseException:
            later(waiter.abort)
            run_queued()
            raise
        if waiter.error:
            raise waiter.error
        if waiter._nursery:
            self.scopes.check_nursery()
            if waiter.was_aborted:  # by a nursery whose block it has outlived, so it waits again
                return self.block(refs, count, deadline, stop_at_failure)
        return waiter.needed <= 0

    async def ready(self, ref: Ref) -> None:
        while ref._payload is None:
            wake, woken = new_wakeup()
            waiter = Waiter(self, (ref,), 1, False, wake)
            try:
                with commit:
                    waiter.enter()
                    self.me.set_blocked(waiter, True)
                await woken()
            finally:
                later(waiter.leave)
                if not is_inside():  # as when the collector closes an abandoned coroutine
                    run_queued()
            if waiter.error:
                raise waiter.error
        self.scopes.check_nursery()


def new_wakeup() -> tuple[Callable[[], None], Callable[[], Awaitable[object]]]:
    """A function that any thread may call, and a wait for that in the caller's own async library."""
    if trio.lowlevel.in_trio_task():
        event, token = trio.Event(), trio.lowlevel.current_trio_token()

        def wake_trio() -> None:
            with contextlib.suppress(trio.RunFinishedError):
                token.run_sync_soon(event.set)

        return wake_trio, event.wait
    if "asyncio" not in sys.modules:
        raise RuntimeError("await works under asyncio or trio; anywhere else, use tinyray.get()")
    loop = sys.modules["asyncio"].get_running_loop()
    future = loop.create_future()

    def wake_asyncio() -> None:
        with contextlib.suppress(RuntimeError):  # the loop is closed
            loop.call_soon_threadsafe(lambda: future.done() or future.set_result(None))

    return wake_asyncio, lambda: future


async def finished(call: LoopCall[Any], *, shielded: bool = False) -> None:
    """Only trio needs a shield: asyncio delivers a cancellation once."""
    wake, woken = new_wakeup()
    call.subscribe(wake)
    with trio.CancelScope(shield=shielded) if trio.lowlevel.in_trio_task() else contextlib.nullcontext():
        await woken()


async def outcome_of(call: LoopCall[Any]) -> Any:
    try:
        await finished(call)
    except BaseException:
        call.cancel()
        raise
    return call.result()
