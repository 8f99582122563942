"""The client as users' threads see it: on real sockets, with calls that block."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from random import Random
from time import monotonic
from typing import Any, TypeVar

from tinyray._core_worker import current
from tinyray._core_worker.client import Client, Membership
from tinyray._core_worker.families import current_nursery
from tinyray._core_worker.futures import Futures
from tinyray._core_worker.guard import Guard
from tinyray._core_worker.nursery import Aborted, Nursery
from tinyray._core_worker.reading import Reader, Waiter
from tinyray._core_worker.ref import Ref
from tinyray._core_worker.values import Values
from tinyray._model.payloads import Failure
from tinyray._model.specs import ActorSpec
from tinyray._wire import messages as m
from tinyray._wire.calls import LeaseTerms
from tinyray._wire.directory import Directory
from tinyray._wire.loop import Errand, Loop
from tinyray._wire.sockets import SocketTransport
from tinyray.exceptions import GetTimeoutError, RaySystemError

R = TypeVar("R")

_LONGEST_SLEEP_SECONDS = 0.25  # a signal can slip in just before a sleep starts
_BRIEF_WAIT_SECONDS = 0.001  # not worth lending a CPU for
_CANCEL_PATIENCE_SECONDS = 0.1


class BlockingClient(Client):
    def __init__(self, loop: Loop, directory: Directory, transport: SocketTransport, me: Membership) -> None:
        guard = Guard()
        self._reader = Reader(loop, transport, guard)
        super().__init__(loop, directory, self._reader, guard, Random(), me)
        self.values = Values(self)
        self.futures = Futures(self)
        # A worker fills these in.
        self.on_blocked: Callable[[int], None] | None = None
        self.terms: LeaseTerms | None = None
        self.actor: tuple[ActorSpec, int] | None = None
        self._last_cancel: Errand[None] | None = None

    def check_running(self) -> None:
        if self.ended:
            raise RaySystemError(self.ended)

    def check_usable(self, ref: Ref) -> None:
        if self.ended and current.client is not self:
            raise ValueError(f"{ref!r} belongs to an earlier session: {self.ended}")

    def open_nursery(self) -> Nursery | None:
        """The nursery that the caller is in. If that has failed, the caller is unwound."""
        nursery = current_nursery.get() and self.families.nursery()
        if nursery and nursery.is_stopping:
            raise Aborted
        return nursery

    def request(self, request: m.Request[R]) -> R:
        self.check_running()
        return self.loop.run(self.ask, request)

    def get(self, refs: Sequence[Ref], timeout: float | None) -> list[Any]:
        pending = [ref for ref in refs if ref._payload is None]
        if pending and not (len(pending) < len(refs) and _any_failed(refs)):
            deadline = math.inf if timeout is None else monotonic() + timeout
            if not self._await(pending, len(pending), deadline, True):
                raise GetTimeoutError(f"get() timed out after {timeout:g} s")
            timeout = timeout and deadline - monotonic()
        return self.values.of_all(refs, timeout)

    def wait(self, refs: list[Ref], count: int, timeout: float | None) -> tuple[list[Ref], list[Ref]]:
        ready = _first_ready(refs, count)
        if len(ready) < count:
            self._await(refs, count, math.inf if timeout is None else monotonic() + timeout, False)
            ready = _first_ready(refs, count)
        if len(ready) == 1:
            rest = refs[:]
            rest.remove(ready[0])
            return ready, rest
        chosen = set(ready)
        return ready, [ref for ref in refs if ref not in chosen]

    def cancel(self, ref: Ref, force: bool, recursive: bool) -> None:
        """Wait a moment for the worker to have the order, so that what the caller does next comes after."""
        is_keeping_up = self._last_cancel is None or self._last_cancel.wait(0)
        if task := ref._task:
            self.canceller.mark([task], force=force)
            if not task.link and not task.branch:
                return
        errand = self.loop.submit(self.canceller.cancel, ref, force, recursive)
        if is_keeping_up and not self.loop.on_thread:
            self._last_cancel = errand
            errand.wait(_CANCEL_PATIENCE_SECONDS)

    @contextlib.contextmanager
    def lending_cpu(self) -> Iterator[None]:
        on_blocked = self.on_blocked
        try:
            if on_blocked:
                with self.guard:
                    on_blocked(+1)
            yield
        finally:
            if on_blocked:
                with self.guard:
                    on_blocked(-1)

    def _await(self, refs: Sequence[Ref], count: int, deadline: float, stop_at_failure: bool) -> bool:
        """Block until `count` of these are ready, reading replies meanwhile. False at the deadline."""
        reader, guard = self._reader, self.guard
        nursery = self.open_nursery()
        waiter = Waiter(reader, count, stop_at_failure)
        lent_through = None
        is_waiting = False
        try:
            with guard:
                self.check_running()
                is_waiting = True
                for ref in refs:
                    if ref._payload is None:
                        self.results.listen(ref, waiter)
                    else:
                        waiter(ref)
                if nursery:
                    nursery.add_sleeper(waiter.finish)
                may_lend = self.on_blocked
                if may_lend and self.open_searches and waiter.needed > 0:
                    (lent_through := may_lend)(+1)
                doze = reader.take_turn(waiter)
            while True:
                longest = _BRIEF_WAIT_SECONDS if may_lend and not lent_through else _LONGEST_SLEEP_SECONDS
                seconds = max(0, min(longest, deadline - monotonic())) if waiter.needed > 0 else 0
                events = reader.sleep(doze, seconds)
                with guard:
                    reader.end_turn(waiter, events)
                    if waiter.needed <= 0 or not seconds:
                        is_waiting = False
                        self._stop_waiting(waiter, refs, nursery, lent_through)
                        break
                    if may_lend and not lent_through:
                        (lent_through := may_lend)(+1)
                    doze = reader.take_turn(waiter)
        finally:
            while is_waiting:  # another interrupt may come before the guard is ours
                with contextlib.suppress(KeyboardInterrupt), guard:
                    is_waiting = False
                    reader.end_turn(waiter, [])
                    self._stop_waiting(waiter, refs, nursery, lent_through)
        if nursery:
            self.open_nursery()
        return waiter.needed <= 0

    def _stop_waiting(
        self,
        waiter: Waiter,
        refs: Sequence[Ref],
        nursery: Nursery | None,
        lent_through: Callable[[int], None] | None,
    ) -> None:
        for ref in refs:
            if ref._listeners:
                self.results.unlisten(ref, waiter)
        if nursery:
            nursery.sleepers.pop(waiter.finish, None)
        if lent_through:
            lent_through(-1)
        self._reader.hand_over()


def _any_failed(refs: Sequence[Ref]) -> bool:
    return any(type(ref._payload) is Failure for ref in refs)


def _first_ready(refs: list[Ref], count: int) -> list[Ref]:
    ready = []
    for ref in refs:
        if ref._payload is not None:
            ready.append(ref)
            if len(ready) == count:
                break
    return ready
