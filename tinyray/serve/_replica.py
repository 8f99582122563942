"""The actor that runs one copy of a deployment."""

from __future__ import annotations

import asyncio
import contextvars
import functools
import inspect
import os
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from time import monotonic
from typing import Any

import tinyray
from tinyray.serve import _state
from tinyray.serve._deployment import unpack
from tinyray.serve._options import DeploymentOptions
from tinyray.serve._router import Refusal
from tinyray.serve._waiting import Changes, spawn


class Replica:
    def __init__(self, version_id: str, options: DeploymentOptions) -> None:
        from tinyray.serve._responses import respond  # so that only replicas load Starlette

        self._respond = respond
        self._version_id = version_id
        self._options = options
        self._served: Any = None  # the user's instance or function
        self._starting: asyncio.Task[None] | None = None
        self._ongoing = 0
        self._room = asyncio.Semaphore(options.max_ongoing_requests)
        self._threads = ThreadPoolExecutor(options.max_ongoing_requests)
        self._next_check = 0.0
        self._is_closed = False
        self._changes = Changes()

    async def identify(self) -> tuple[str, int]:
        return tinyray.get_runtime_context().get_node_id(), os.getpid()

    async def start(self) -> None:
        """A later controller calls it again."""
        self._starting = self._starting or spawn(self._construct())
        await asyncio.shield(self._starting)
        await self.check()

    async def check(self) -> None:
        if self._is_closed:
            raise RuntimeError("the replica is draining")
        if monotonic() >= self._next_check and hasattr(self._served, "check_health"):
            await _invoke(self._served.check_health, None)
            self._next_check = monotonic() + self._options.health_check_period_s

    async def close(self) -> None:
        self._is_closed = True

    async def drain(self) -> None:
        await self._changes.until(lambda: not self._ongoing)
        self.__ray_shutdown__()

    def __ray_shutdown__(self) -> None:
        self._served = None  # which runs the user's __del__

    async def http(self, must_take: bool, scope: dict[str, Any], body: bytes) -> Any:
        return await self._admit(must_take, lambda: self._respond(self._answer, scope, body))

    async def call(self, must_take: bool, method: str, /, *args: Any, **kwargs: Any) -> Any:
        return await self._admit(
            must_take, lambda: _invoke(self._find(method), self._threads, *args, **kwargs)
        )

    async def _construct(self) -> None:
        target, args, kwargs = unpack(await asyncio.to_thread(_state.load_code, self._version_id))
        if isinstance(target, type):
            if inspect.iscoroutinefunction(constructor := target.__init__):  # type: ignore[misc]
                await constructor(target := object.__new__(target), *args, **kwargs)
            else:
                target = target(*args, **kwargs)
        self._served = target

    async def _admit(self, must_take: bool, work: Callable[[], Awaitable[Any]]) -> Any:
        """What waits here is bounded: no router sends more than `max_ongoing_requests` at once."""
        if self._is_closed:
            return Refusal.CLOSED
        if self._room.locked() and not must_take:
            return Refusal.FULL
        self._ongoing += 1
        try:
            async with self._room:
                return await work()
        finally:
            self._ongoing -= 1
            if self._is_closed:
                self._changes.notify()

    def _answer(self, request: object) -> Awaitable[Any]:
        return _invoke(self._find("__call__"), self._threads, request)

    def _find(self, method: str) -> Any:
        is_the_function = method == "__call__" and inspect.isfunction(self._served)
        return self._served if is_the_function else getattr(self._served, method)


async def _invoke(
    function: Callable[..., Any], threads: Executor | None, /, *args: Any, **kwargs: Any
) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    call = functools.partial(contextvars.copy_context().run, _call_on_thread, function, args, kwargs)
    result = await asyncio.get_running_loop().run_in_executor(threads, call)
    return await result if inspect.iscoroutine(result) else result


def _call_on_thread(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        return function(*args, **kwargs)
    except StopIteration as error:  # a future cannot hold it, so the request would never end
        raise RuntimeError("the handler raised StopIteration") from error
