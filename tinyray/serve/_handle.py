"""Calling an application from Python, without HTTP."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import Generator
from typing import Any, NoReturn

import tinyray
from tinyray.exceptions import RayError, TaskCancelledError
from tinyray.serve._router import Router, follow
from tinyray.serve._state import CONTROLLER, NAMESPACE

_RETRY_SECONDS = 0.1


class DeploymentResponse:
    """Call `result()`, or await it under asyncio."""

    def __init__(self, future: concurrent.futures.Future[Any]) -> None:
        self._future = future

    def result(self, *, timeout_s: float | None = None) -> Any:
        return self._future.result(timeout_s)

    def __await__(self) -> Generator[Any, None, Any]:
        return asyncio.shield(asyncio.wrap_future(self._future)).__await__()


class DeploymentHandle:
    """`handle.remote(...)` calls `__call__`, and `handle.method.remote(...)` another method.

    It follows its application through updates, and can be passed to tasks, actors and `bind`.
    """

    def __init__(self, app: str, method: str = "__call__") -> None:
        self._app = app
        self._method = method

    def remote(self, /, *args: Any, **kwargs: Any) -> DeploymentResponse:
        return DeploymentResponse(_Dispatcher.submit(self._app, self._method, args, kwargs))

    def __getattr__(self, name: str) -> DeploymentHandle:
        if name.startswith("_"):
            raise AttributeError(name)
        return DeploymentHandle(self._app, name)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "a handle is not called directly: write handle.remote(...) or handle.METHOD.remote(...)"
        )

    def __repr__(self) -> str:
        return f"DeploymentHandle({self._app!r}, {self._method!r})"


class _Dispatcher:
    """The thread that routes this process's calls. It ends with the controller, or with the session."""

    _lock = threading.Lock()
    _current: _Dispatcher | None = None

    @classmethod
    def submit(cls, *call: Any) -> concurrent.futures.Future[Any]:
        worker_id = tinyray.get_runtime_context().get_worker_id()
        with cls._lock:
            if cls._current is None or cls._current._worker_id != worker_id:
                cls._current = cls(worker_id)
            return asyncio.run_coroutine_threadsafe(cls._current._call(*call), cls._current._loop)

    @classmethod
    def dismiss(cls) -> None:
        with cls._lock:
            cls._current = None

    def __init__(self, worker_id: str) -> None:
        try:
            self._controller = tinyray.get_actor(CONTROLLER, NAMESPACE)
        except ValueError:
            raise RuntimeError("Serve is not running on this cluster") from None
        self._worker_id = worker_id
        self._routers: dict[str, Router] = {}
        self._stamp: str | None = None
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._run, name="tinyray-serve", daemon=True).start()

    def _run(self) -> None:
        with contextlib.closing(self._loop):
            self._loop.run_until_complete(self._follow_controller())

    async def _follow_controller(self) -> None:
        with contextlib.suppress(RayError, ValueError):  # the latter once the session has ended
            while True:
                try:
                    await self._refresh(self._stamp)
                except TaskCancelledError:  # along with the task that this worker was running
                    await asyncio.sleep(_RETRY_SECONDS)
        with self._lock:
            if _Dispatcher._current is self:
                _Dispatcher._current = None
        follow(self._routers, {})
        for _ in range(2):  # for calls that were submitted at the last moment to become tasks
            await asyncio.sleep(0)
        while unfinished := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(unfinished)

    async def _refresh(self, known_stamp: str | None) -> None:
        self._stamp, table = await self._controller.table.remote(known_stamp)
        follow(self._routers, table)

    async def _call(self, app: str, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if app not in self._routers:
            await self._refresh(None)
        if app not in self._routers:
            raise ValueError(f"no application named {app!r} is serving")
        return await self._routers[app].send(
            lambda replica, must_take: replica.call.remote(must_take, method, *args, **kwargs),
            repeatable=False,
        )


dismiss_dispatcher = _Dispatcher.dismiss
