"""A first-in, first-out queue that any task or actor can be handed."""

from __future__ import annotations

import asyncio as _asyncio
import queue as _queue
from collections.abc import Iterable
from typing import Any

from tinyray._api import checks
from tinyray._api.decorator import remote
from tinyray._api.killing import kill
from tinyray._api.objects import get, wait

__all__ = ["Empty", "Full", "Queue"]

_MOST_WAITERS = 100_000  # or blocked getters could use up the actor's concurrency and shut putters out


class Empty(_queue.Empty):
    pass


class Full(_queue.Full):
    pass


class Queue:
    """It lives in an actor, which `actor_options` shapes. A `maxsize` of 0 means no limit."""

    def __init__(self, maxsize: int = 0, actor_options: dict[str, Any] | None = None) -> None:
        self.maxsize = maxsize
        options = {"max_concurrency": _MOST_WAITERS, **(actor_options or {})}
        self.actor: Any = _RemoteQueue.options(**options).remote(maxsize)

    @property
    def _live_actor(self) -> Any:
        if self.actor is None:
            raise RuntimeError("this queue has been shut down")
        return self.actor

    def size(self) -> int:
        return int(get(self._live_actor.qsize.remote()))

    qsize = __len__ = size

    def empty(self) -> bool:
        return self.size() == 0

    def full(self) -> bool:
        return 0 < self.maxsize <= self.size()

    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        """Raises `Full` if there is no room in time."""
        get(self._live_actor.put.remote(item, _patience(block, timeout)))

    async def put_async(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        await self._live_actor.put.remote(item, _patience(block, timeout))

    def put_nowait(self, item: Any) -> None:
        self.put(item, block=False)

    def put_nowait_batch(self, items: Iterable[Any]) -> None:
        """Add all of them, or raise `Full` and add none."""
        get(self._live_actor.put_nowait_batch.remote(list(items)))

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        """Raises `Empty` if no item comes in time."""
        return get(self._live_actor.get.remote(_patience(block, timeout)))

    async def get_async(self, block: bool = True, timeout: float | None = None) -> Any:
        return await self._live_actor.get.remote(_patience(block, timeout))

    def get_nowait(self) -> Any:
        return self.get(block=False)

    def get_nowait_batch(self, num_items: int) -> list[Any]:
        """Take that many, or raise `Empty` and take none."""
        return list(get(self._live_actor.get_nowait_batch.remote(checks.whole("num_items", num_items))))

    def shutdown(self, force: bool = False, grace_period_s: float = 5) -> None:
        """End the queue's actor: at once with `force`, and else when its calls are done or time is up."""
        actor, self.actor = self.actor, None
        if actor and (force or not wait([actor.__ray_terminate__.remote()], timeout=grace_period_s)[0]):
            kill(actor)


def _patience(block: bool, timeout: float | None) -> float | None:
    return checks.seconds("timeout", timeout) if block else 0


class _QueueActor:
    def __init__(self, maxsize: int) -> None:
        self.maxsize = maxsize
        self.queue: _asyncio.Queue[Any] = _asyncio.Queue(maxsize)

    def qsize(self) -> int:
        return self.queue.qsize()

    async def put(self, item: Any, timeout: float | None = None) -> None:
        try:
            async with _asyncio.timeout(timeout):
                await self.queue.put(item)
        except TimeoutError:
            raise Full(f"the queue is full, at {self.maxsize} items") from None

    async def get(self, timeout: float | None = None) -> Any:
        try:
            async with _asyncio.timeout(timeout):
                return await self.queue.get()
        except TimeoutError:
            raise Empty("the queue is empty") from None

    def put_nowait_batch(self, items: list[Any]) -> None:
        if 0 < self.maxsize < self.qsize() + len(items):
            raise Full(
                f"Cannot add {len(items)} items to queue of size {self.qsize()}: the limit is {self.maxsize}"
            )
        for item in items:
            self.queue.put_nowait(item)

    def get_nowait_batch(self, num_items: int) -> list[Any]:
        if num_items > self.qsize():
            raise Empty(f"Cannot get {num_items} items from queue of size {self.qsize()}")
        return [self.queue.get_nowait() for _ in range(num_items)]


_RemoteQueue = remote(_QueueActor)
