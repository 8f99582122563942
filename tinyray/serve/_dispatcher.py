"""The thread that routes one process's calls on handles. It ends with the controller, or with the session."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import Callable, Coroutine
from typing import Any

import tinyray
from tinyray.exceptions import RayError, TaskCancelledError
from tinyray.serve._context import new_id
from tinyray.serve._router import Request, Router, take_loads
from tinyray.serve._state import CONTROLLER, NAMESPACE
from tinyray.serve._table import Key, Report, Table
from tinyray.serve._waiting import spawn
from tinyray.serve.exceptions import _NoSuchApplication

_RETRY_SECONDS = 0.1


class Dispatcher:
    _lock = threading.Lock()
    _current: Dispatcher | None = None

    @classmethod
    def submit(cls, work: Callable[[Dispatcher], Coroutine[Any, Any, Any]]) -> concurrent.futures.Future[Any]:
        worker_id = tinyray.get_runtime_context().get_worker_id()
        with cls._lock:
            if cls._current is None or cls._current._worker_id != worker_id:
                cls._current = cls(worker_id)
            return asyncio.run_coroutine_threadsafe(work(cls._current), cls._current._loop)

    @classmethod
    def dismiss(cls) -> None:
        with cls._lock:
            cls._current = None

    @classmethod
    def expect_change(cls) -> None:
        """The next call asks for the table, so that it sees what this process has just deployed."""
        if current := cls._current:
            current._is_stale = True

    def __init__(self, worker_id: str) -> None:
        try:
            self._controller = tinyray.get_actor(CONTROLLER, NAMESPACE)
        except ValueError:
            raise RuntimeError("Serve is not running on this cluster") from None
        self._worker_id = worker_id
        self._id = new_id()
        self._table: Table = {}
        self._stamp: str | None = None
        self._is_stale = False
        self._routers: dict[Key, Router] = {}  # only for the deployments that this process calls
        self._looking_up = asyncio.Lock()
        self._waking: asyncio.Task[None] | None = None
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._run, name="tinyray-serve", daemon=True).start()

    async def send(self, key: Key, request: Request) -> Any:
        async with self._looking_up:  # it is fair, so calls reach their router in the order they were made
            if self._is_stale or key not in self._routers:
                key = await self._look_up(key)
            router = self._routers[key]
        if not router.route.size and (self._waking is None or self._waking.done()):
            self._waking = spawn(self._report_at_once())
        return await router.send(request)

    async def _look_up(self, key: Key) -> Key:
        """Prefer the deployment of the caller's own version, and else take that of the serving version."""
        candidates = key, key._replace(version_id="")
        has_version = not key.version_id or Key(key.app, "", key.version_id) in self._table
        if self._is_stale or not (has_version and any(each in self._table for each in candidates)):
            self._is_stale = False
            await self._refresh(None)
        for each in candidates:
            if each in self._table:
                if each not in self._routers:
                    self._routers[each] = Router(self._table[each])
                return each
        if Key(key.app) in self._table:
            raise _NoSuchApplication(f"the application {key.app!r} has no deployment {key.deployment!r}")
        raise _NoSuchApplication(f"no application named {key.app!r} is serving")

    def _run(self) -> None:
        with contextlib.closing(self._loop):
            self._loop.run_until_complete(self._follow_controller())

    async def _follow_controller(self) -> None:
        with contextlib.suppress(RayError, ValueError):  # ValueError once the session has ended
            while True:
                try:
                    await self._refresh(self._stamp)
                except TaskCancelledError:  # along with the task that this worker was running
                    await asyncio.sleep(_RETRY_SECONDS)
        with self._lock:
            if Dispatcher._current is self:
                Dispatcher._current = None
        self._follow({})
        for _ in range(2):  # for calls that were submitted at the last moment to become tasks
            await asyncio.sleep(0)
        while unfinished := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(unfinished)

    async def _report_at_once(self) -> None:
        """A deployment without replicas gets one when the controller hears of a request."""
        with contextlib.suppress(RayError, ValueError):
            await self._refresh(None)

    async def _refresh(self, known_stamp: str | None) -> None:
        report = Report(self._id, take_loads(self._routers.values()), known_stamp)
        self._stamp, table = await self._controller.table.remote(report)
        if table is not None:
            self._follow(table)

    def _follow(self, table: Table) -> None:
        self._table = table
        for key, router in list(self._routers.items()):
            if key in table:
                router.update(table[key])
            else:
                self._routers.pop(key).close()
