"""A first-in, first-out queue that any task or actor can be handed."""

from __future__ import annotations

import contextlib
import contextvars
import os
import queue as _queue
import time
from collections.abc import Iterable
from typing import Any

from tinyray._api import checks
from tinyray._api.decorator import remote
from tinyray._api.killing import kill
from tinyray._api.objects import get, wait
from tinyray.exceptions import RayActorError, RayError, RaySystemError
from tinyray.util._leasing_queue import MOST_WAITERS, LeasingQueue

__all__ = ["Empty", "Full", "Queue"]

_ABANDON_SECONDS = 1


class Empty(_queue.Empty):
    """No item came in time."""


class Full(_queue.Full):
    """There was no room in time."""


class Queue:
    """A queue that tasks and actors share.

    It lives in an actor, which `actor_options` shapes. A `maxsize` of 0 means no limit.

    A read that times out, is cancelled or interrupted, or whose process dies, leaves its item in the queue.
    """

    def __init__(self, maxsize: int = 0, actor_options: dict[str, Any] | None = None) -> None:
        self.maxsize = maxsize
        # With less concurrency, readers that wait could use it all up and shut the writers out.
        options = {"max_concurrency": MOST_WAITERS, **(actor_options or {})}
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
        seconds, attempt = _wait_seconds(block, timeout), _Attempt(self._live_actor)
        try:
            was_added = get(attempt.call("offer", item, seconds))
        except BaseException:
            attempt.abandon(_ABANDON_SECONDS)
            raise
        if not was_added:
            raise _no_room(1, self.maxsize)

    async def put_async(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        seconds, attempt = _wait_seconds(block, timeout), _Attempt(self._live_actor)
        try:
            was_added = await attempt.call("offer", item, seconds)
        except BaseException:
            attempt.abandon(0)
            raise
        if not was_added:
            raise _no_room(1, self.maxsize)

    def put_nowait(self, item: Any) -> None:
        self.put(item, block=False)

    def put_nowait_batch(self, items: Iterable[Any]) -> None:
        """Add all of them, or raise `Full` and add none."""
        get(self._live_actor.put_nowait_batch.remote(list(items)))

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        """Raises `Empty` if no item comes in time."""
        return self._read(1, _wait_seconds(block, timeout))[0]

    async def get_async(self, block: bool = True, timeout: float | None = None) -> Any:
        for read in _Reads(self._live_actor, _wait_seconds(block, timeout)):
            try:
                read.items = await read.call("lease", 1, read.timeout)
                if read.items is not None and await read.call("confirm"):
                    return read.items[0]
            except BaseException as error:
                if (items := read.recover(error, 0)) is not None:
                    return items[0]
                raise
        raise _too_few(1)

    def get_nowait(self) -> Any:
        return self.get(block=False)

    def get_nowait_batch(self, num_items: int) -> list[Any]:
        """Take that many, or raise `Empty` and take none."""
        items: list[Any] = self._read(checks.whole("num_items", num_items), 0)
        return items

    def _read(self, count: int, timeout: float | None) -> Any:
        for read in _Reads(self._live_actor, timeout):
            try:
                read.items = get(read.call("lease", count, read.timeout))
                if read.items is not None and get(read.call("confirm")):
                    return read.items
            except BaseException as error:
                if (items := read.recover(error, _ABANDON_SECONDS)) is not None:
                    return items
                raise
        raise _too_few(count)

    def shutdown(self, force: bool = False, grace_period_s: float = 5) -> None:
        """End the queue's actor: at once with `force`, and else when its calls are done or time is up."""
        actor, self.actor = self.actor, None
        if actor is None:
            return
        has_ended = not force and wait([actor.__ray_terminate__.remote()], timeout=grace_period_s)[0]
        if not has_ended:
            kill(actor)


def _wait_seconds(block: bool, timeout: float | None) -> float | None:
    return checks.seconds("timeout", timeout) if block else 0


def _no_room(count: int, maxsize: int) -> Full:
    return Full(f"the queue is too full for {count} more: it holds at most {maxsize}")


def _too_few(count: int) -> Empty:
    return Empty("the queue is empty" if count == 1 else f"the queue holds fewer than {count} items")


class _Attempt:
    """One try at a read or a write, which the actor knows by its token."""

    def __init__(self, actor: Any, timeout: float | None = None) -> None:
        self.timeout = timeout
        self.items: list[Any] | None = None
        self._actor = actor
        self._token = os.urandom(12)

    def call(self, name: str, *arguments: Any) -> Any:
        if method := getattr(self._actor, name, None):
            return method.remote(self._token, *arguments)
        # The handle of a queue that version 0.1 stored lists only the methods of that time.
        return self._actor.__ray_call__.remote(getattr(LeasingQueue, name), self._token, *arguments)

    def abandon(self, seconds: float) -> None:
        self._tell(seconds, "abandon", self.items)

    def recover(self, error: BaseException, seconds: float) -> list[Any] | None:
        """Give back the items of a read that `error` has cut short, or return them if the queue is gone."""
        if isinstance(error, RayActorError):
            return self.items
        if type(error) is RaySystemError and self.items is None:
            self._tell(seconds, "confirm")  # they will not unpickle, and would block the queue for good
        else:
            self.abandon(seconds)
        return None

    def _tell(self, seconds: float, name: str, *arguments: Any) -> None:
        def tell() -> None:
            with contextlib.suppress(RayError, ValueError, TimeoutError):  # ValueError: the session has ended
                self.call(name, *arguments).future().result(seconds)

        contextvars.Context().run(tell)  # outside any nursery, which may be cancelling all that starts in it


class _Reads:
    """An attempt for each time that a reader is woken, and a last one when its time is up.

    It is no generator, since closing one runs code in which an interrupt would be swallowed.
    """

    def __init__(self, actor: Any, timeout: float | None) -> None:
        self._actor = actor
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._seconds_left: float | None = None

    def __iter__(self) -> _Reads:
        return self

    def __next__(self) -> _Attempt:
        if self._seconds_left == 0:
            raise StopIteration
        if self._deadline is not None:
            self._seconds_left = max(0, self._deadline - time.monotonic())
        return _Attempt(self._actor, self._seconds_left)


class _QueueActor(LeasingQueue):
    """Stored queues know it by this name. These methods serve a program that calls the actor itself."""

    async def put(self, item: Any, timeout: float | None = None) -> None:
        if not await self.offer(os.urandom(12), item, timeout):
            raise _no_room(1, self.maxsize)

    async def get(self, timeout: float | None = None) -> Any:
        for read in _Reads(None, timeout):
            if items := await self.lease(token := os.urandom(12), 1, read.timeout):
                self.confirm(token)
                return items[0]
        raise _too_few(1)

    def put_nowait_batch(self, items: list[Any]) -> None:
        if not self._add(items):
            raise _no_room(len(items), self.maxsize)

    def get_nowait_batch(self, num_items: int) -> list[Any]:
        if (items := self._reserve(token := os.urandom(12), num_items)) is None:
            raise _too_few(num_items)
        self.confirm(token)
        return items


_RemoteQueue = remote(_QueueActor)
