"""The small ways of waiting that every part uses."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast

import trio

from tinyray._model.recent import Recent
from tinyray._wire.loop import Loop

T = TypeVar("T")

_STALL_STEP_SECONDS = 0.5
_STALE_SECONDS = 120


class Doorbell:
    """Wakes one trio task, from any thread or finalizer. Rings that come before it wakes are merged."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._rung = trio.Event()

    def ring(self) -> None:
        if not self._rung.is_set():
            self._loop.call_soon(self._set)

    def _set(self) -> None:
        self._rung.set()

    async def wait(self) -> None:
        await self._rung.wait()
        self._rung = trio.Event()


class Changes:
    """Lets tasks wait for a condition on state that only the trio thread changes."""

    def __init__(self) -> None:
        self._sleepers = trio.lowlevel.ParkingLot()

    def notify(self) -> None:
        self._sleepers.unpark_all()

    async def next(self) -> None:
        await self._sleepers.park()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._sleepers.park()


class SharedChanges(Changes):
    """The same, for state that any thread changes."""

    def __init__(self, loop: Loop) -> None:
        super().__init__()
        self._loop = loop
        self._waiters = 0

    def notify(self) -> None:
        if self._waiters:
            self._loop.call_soon(self._sleepers.unpark_all)

    async def until(self, condition: Callable[[], object]) -> None:
        self._waiters += 1  # before the first look, or a change just after it would wake nobody
        try:
            await super().until(condition)
        finally:
            self._waiters -= 1


async def race(*contenders: Callable[[], Awaitable[T]]) -> T:
    """Return or raise as the first to finish does, and cancel the others."""
    outcomes: list[tuple[T | None, Exception | None]] = []

    async def run(contender: Callable[[], Awaitable[T]]) -> None:
        try:
            outcomes.append((await contender(), None))
        except Exception as error:
            outcomes.append((None, error))
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for contender in contenders[1:]:
            nursery.start_soon(run, contender)
        await run(contenders[0])
    value, error = outcomes[0]
    if error:
        raise error
    return cast(T, value)


async def sleep_awake(seconds: float) -> None:
    """Sleep, but count little of any time in which this process was stalled and could hear nobody."""
    while seconds > 0:
        step = min(seconds, _STALL_STEP_SECONDS)
        await trio.sleep(step)
        seconds -= step


async def keep_forgetting(*tables: Recent[Any, Any]) -> None:
    """No message is minutes late, so these need to be full only in a busy cluster."""
    while True:
        await trio.sleep(_STALE_SECONDS)
        for table in tables:
            table.forget_stale()
