"""The user's instance or function: making it, calling it and ending it. It knows nothing of the cluster."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import inspect
import logging
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

from tinyray._annotations import signature_of
from tinyray.serve._context import ReplicaContext, RequestContext, current_request
from tinyray.serve._ingress import Lifespan, app_of
from tinyray.serve._packing import Code
from tinyray.serve._waiting import finished
from tinyray.serve.exceptions import _NoSuchMethod

_END = object()

logger = logging.getLogger("tinyray.serve")


class Handler:
    def __init__(self, context: ReplicaContext, threads: int) -> None:
        self.context = context
        self.app: Any = None  # that of @serve.ingress
        self.lifespan: Lifespan | None = None
        self._served: Any = None
        self._takes_request = True
        self._threads = ThreadPoolExecutor(threads)
        self._spare_threads = ThreadPoolExecutor()  # a health check must not wait behind requests

    async def construct(self, code: Code) -> None:
        current_request.set(RequestContext(self.context))
        served: Any = code.target
        if isinstance(served, type):
            if inspect.iscoroutinefunction(constructor := served.__init__):  # type: ignore[misc]
                await constructor(served := object.__new__(served), *code.args, **code.kwargs)
            else:
                served = served(*code.args, **code.kwargs)
        self._served = self.context.servable_object = served
        if callable(served):
            with contextlib.suppress(ValueError):  # it has no signature
                self._takes_request = bool(signature_of(served).parameters)
        self.app = await app_of(served)
        if self.app is not None:
            self.lifespan = Lifespan(self.app)
            await self.lifespan.signal("startup")
        if code.user_config is not None:
            result = served.reconfigure(code.user_config)
            if inspect.isawaitable(result):
                await result

    async def check_health(self) -> None:
        if hasattr(self._served, "check_health"):
            current_request.set(RequestContext(self.context))
            await _invoke(self._served.check_health, self._spare_threads, (), {})

    async def close(self) -> None:
        current_request.set(RequestContext(self.context))
        served, self._served, lifespan, self.lifespan = self._served, None, self.lifespan, None
        try:
            if lifespan:
                await lifespan.signal("shutdown")
        except Exception:
            logger.exception("the app's shutdown failed")
        await finalize(served)
        self.app = self.context.servable_object = None

    async def answer(self, request: object) -> Any:
        """What `__call__` makes of an HTTP request. A generator comes back as an async one."""
        args = (request,) if self._takes_request else ()
        result = await _invoke(self._find("__call__"), self._threads, args, {})
        return self._iterate(result) if inspect.isgenerator(result) else result

    async def call(self, method: str, args: Any, kwargs: dict[str, Any]) -> Any:
        result = await _invoke(self._find(method), self._threads, args, kwargs)
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            raise TypeError(f"{method} is a generator: call it through handle.options(stream=True)")
        return result

    async def stream(self, method: str, args: Any, kwargs: dict[str, Any]) -> AsyncGenerator[Any, None]:
        result = await _invoke(self._find(method), self._threads, args, kwargs)
        if inspect.isgenerator(result):
            return self._iterate(result)
        if not isinstance(result, AsyncGenerator):
            raise TypeError(f"stream=True needs a generator, and {method} returned a {type(result).__name__}")
        return result

    def _find(self, method: str) -> Any:
        if method == "__call__" and inspect.isfunction(self._served):
            return self._served
        if (found := getattr(self._served, method, None)) is None:
            names = [
                n for n, value in inspect.getmembers(type(self._served)) if callable(value) and n[0] != "_"
            ]
            raise _NoSuchMethod(f"{self.context.deployment} has no method {method!r}: it has {names}")
        return found

    async def _iterate(self, items: Any) -> AsyncGenerator[Any, None]:
        with contextlib.closing(items):
            while (item := await _invoke(next, self._threads, (items, _END), {})) is not _END:
                yield item


async def finalize(instance: Any) -> None:
    """Run its `__del__` now and only now, also if that is async or something still refers to it."""
    cls = type(instance)
    if not hasattr(cls, "__del__"):
        return
    try:
        if inspect.isawaitable(result := instance.__del__()):
            await result
    except Exception:
        logger.exception("%s.__del__ failed", cls.__name__)
    with contextlib.suppress(Exception):  # not every class can be subclassed or swapped
        instance.__class__ = type(cls.__name__, (cls,), {"__del__": lambda _: None, "__slots__": ()})


async def _invoke(function: Callable[..., Any], threads: Executor, args: Any, kwargs: dict[str, Any]) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    if inspect.isasyncgenfunction(function):
        return function(*args, **kwargs)
    future = threads.submit(contextvars.copy_context().run, function, *args, **kwargs)
    try:
        await finished(future)
    except asyncio.CancelledError:
        if request := current_request.get():
            request.cancel_calls()  # the thread may be waiting for one
        if not future.cancel():
            await finished(future)  # a thread cannot be stopped, so its request keeps its place
        raise
    result = future.result()
    return await result if inspect.iscoroutine(result) else result
