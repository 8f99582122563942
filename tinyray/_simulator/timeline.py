"""Timed events of the simulated world. One task serves them all, in an order that has no ties."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Callable

import trio


class Timeline:
    def __init__(self) -> None:
        self._events: list[tuple[float, int, Callable[[], object]]] = []
        self._numbers = itertools.count()
        self._alarm = trio.CancelScope()

    def at(self, when: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._events, (when, next(self._numbers), action))
        if when < self._alarm.deadline:
            self._alarm.deadline = when

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        self.at(trio.current_time() + seconds, action)

    async def sleep(self, seconds: float) -> None:
        woken = trio.Event()
        self.after(seconds, woken.set)
        await woken.wait()

    async def run(self) -> None:
        events = self._events
        while True:
            self._alarm = trio.CancelScope(deadline=events[0][0] if events else math.inf)
            with self._alarm:
                await trio.sleep_forever()
            while events and events[0][0] <= trio.current_time():
                heapq.heappop(events)[2]()
