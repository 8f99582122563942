"""Small tools for waiting under asyncio."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import threading
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_SLICES = 10

_background: set[asyncio.Task[Any]] = set()  # the loop holds its tasks only weakly


def spawn(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start a task in an empty context, so that it is no part of the actor call that happened to start it."""
    task = asyncio.create_task(work, context=contextvars.Context())
    _background.add(task)
    task.add_done_callback(_background.discard)
    return task


async def within(seconds: float, complaint: str, work: Awaitable[T]) -> T:
    """It waits in slices, so that a stall of this process is not held against the peer."""
    task = asyncio.ensure_future(work)
    try:
        for _ in range(_SLICES):
            if (await asyncio.wait([task], timeout=seconds / _SLICES))[0]:
                return task.result()
    finally:
        task.cancel()
    raise TimeoutError(f"{complaint} within {seconds:g} s")


class Changes:
    """Wakes whoever waits for a condition."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def notify(self) -> None:
        self._event.set()
        self._event = asyncio.Event()

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not condition():
                    await self._event.wait()
        return bool(condition())


async def finished(future: concurrent.futures.Future[Any]) -> None:
    """Unlike `asyncio.wrap_future`, it passes on neither the outcome nor a cancellation."""
    if not future.done():
        loop = asyncio.get_running_loop()
        done = loop.create_future()

        def settle() -> None:
            if not done.done():
                done.set_result(None)

        def wake(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # the loop is closed
                loop.call_soon_threadsafe(settle)

        future.add_done_callback(wake)
        await done


class LoopThread:
    """An event loop on a thread of its own."""

    def __init__(self, name: str) -> None:
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._run, name=name, daemon=True).start()

    def submit(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        """As with `spawn`, the work is no part of the call that submits it."""
        return contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, self._loop)

    def stop(self) -> None:
        """It cancels the tasks that are left."""
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop):
            self._loop.run_forever()
