"""A queue that loses no item to a reader who gives up or dies.

A reader first leases items, and then confirms that it has them. Only then do they leave the queue.
Each attempt has a token of the client's choosing, by which the client can abandon it.
"""

from __future__ import annotations

import asyncio
import itertools
from collections import OrderedDict
from typing import Any

from tinyray._model.recent import Recent

MOST_WAITERS = 100_000

_LEASE_SECONDS = 2  # after which the items are offered to other readers too, and the first to confirm wins
_WAKE_SECONDS = 0.05  # after which a reader who was woken, and has not come, is passed over


class LeasingQueue:
    def __init__(self, maxsize: int) -> None:
        self.maxsize = maxsize
        self._numbers = itertools.count()
        self._items: OrderedDict[int, Any] = OrderedDict()
        self._holders: dict[int, bytes] = {}  # the token that each leased item is reserved for
        self._leases: Recent[bytes, list[int]] = Recent(MOST_WAITERS)
        self._readers: OrderedDict[bytes, asyncio.Future[bool]] = OrderedDict()
        self._writers: OrderedDict[bytes, tuple[asyncio.Future[bool], Any]] = OrderedDict()
        self._wake_timer: asyncio.TimerHandle | None = None

    def qsize(self) -> int:
        return len(self._items)

    async def offer(self, token: bytes, item: Any, timeout: float | None) -> bool:
        """Whether there was room for the item in time."""
        if self._add([item]):
            return True
        added = asyncio.get_running_loop().create_future()
        self._writers[token] = added, item
        try:
            return await _within(timeout, added)
        finally:
            self._writers.pop(token, None)

    async def lease(self, token: bytes, count: int, timeout: float | None) -> list[Any] | None:
        """The oldest items. If there are too few, it waits for more and returns None, so ask again.

        A reader that has waited may be long dead, so it is never handed an item.
        """
        if (items := self._reserve(token, count)) is not None:
            asyncio.get_running_loop().call_later(_LEASE_SECONDS, self._release, token)
            return items
        woken = self._readers[token] = asyncio.get_running_loop().create_future()
        try:
            await _within(timeout, woken)
        finally:
            self._readers.pop(token, None)
        return None

    def confirm(self, token: bytes) -> bool:
        """Remove the leased items. False if the lease ran out and another reader has had one of them."""
        numbers = self._leases.get(token, [])
        if not all(number in self._items for number in numbers):
            self._release(token)
            return False
        self._leases.pop(token, None)
        for number in numbers:
            del self._items[number]
            self._holders.pop(number, None)
        while self._writers and self._has_room(1):
            _, (added, item) = self._writers.popitem(last=False)
            if not added.done():
                added.set_result(self._add([item]))
        return True

    def abandon(self, token: bytes, items: list[Any] | None) -> None:
        """Undo an attempt, however far it has come. `items` are those that its client had received."""
        waiter = self._writers[token][0] if token in self._writers else self._readers.get(token)
        if waiter:
            _settle(waiter, False)
        if token in self._leases:
            self._release(token)
            self._leases.pop(token)
        elif items:  # it had confirmed them
            for item, number in zip(reversed(items), self._numbers, strict=False):
                self._items[number] = item
                self._items.move_to_end(number, last=False)
            self._wake(len(items))

    def _has_room(self, count: int) -> bool:
        return self.maxsize <= 0 or len(self._items) + count <= self.maxsize

    def _add(self, items: list[Any]) -> bool:
        if not self._has_room(len(items)):
            return False
        self._items.update((next(self._numbers), item) for item in items)
        self._wake(len(items))
        return True

    def _reserve(self, token: bytes, count: int) -> list[Any] | None:
        if len(self._items) - len(self._holders) < count:
            return None
        free = (number for number in self._items if number not in self._holders)
        numbers = self._leases[token] = list(itertools.islice(free, count))
        self._holders.update(dict.fromkeys(numbers, token))
        return [self._items[number] for number in numbers]

    def _release(self, token: bytes) -> None:
        for number in self._leases.get(token, ()):
            if self._holders.get(number) == token:
                del self._holders[number]
                self._wake(1)

    def _wake(self, count: int) -> None:
        for _ in range(min(count, len(self._readers))):
            _settle(self._readers.popitem(last=False)[1], True)
        if self._readers and not self._wake_timer:
            self._wake_timer = asyncio.get_running_loop().call_later(_WAKE_SECONDS, self._wake_the_rest)

    def _wake_the_rest(self) -> None:
        self._wake_timer = None
        if len(self._items) > len(self._holders):
            self._wake(len(self._readers))


def _settle(waiter: asyncio.Future[bool], outcome: bool) -> None:
    if not waiter.done():
        waiter.set_result(outcome)


async def _within(timeout: float | None, waiter: asyncio.Future[bool]) -> bool:
    if timeout is None:
        return await waiter
    timer = asyncio.get_running_loop().call_later(timeout, _settle, waiter, False)
    try:
        return await waiter
    finally:
        timer.cancel()
