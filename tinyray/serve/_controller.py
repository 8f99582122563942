"""The detached actor that reconciles what is wanted with what exists.

It may restart at any point, and its callers then repeat their calls, so every method is safe to repeat.
"""

from __future__ import annotations

import asyncio
import contextlib
import copy
import logging
import uuid
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor

import tinyray
from tinyray.exceptions import RayTaskError
from tinyray.serve import _state
from tinyray.serve._options import HttpOptions
from tinyray.serve._proxy_set import ProxySet
from tinyray.serve._replica_set import ReplicaSet
from tinyray.serve._router import Route, Table
from tinyray.serve._state import Stage, State, Version
from tinyray.serve._status import ApplicationStatus, ServeStatus
from tinyray.serve._supervisor import logger
from tinyray.serve._waiting import Changes, spawn

_ROUND_SECONDS = 0.25
_ADOPTION_SECONDS = 5
_FIRST_PROXY_SECONDS = 60
_OTHER_PROXIES_SECONDS = 10
_CLOSING_SECONDS = 5
_POLL_SECONDS = 1
_THREADS = 64  # for the calls of tinyray that block


class Controller:
    def __init__(self) -> None:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
        self._state = _state.load()
        self._editing = asyncio.Lock()
        self._changes = Changes()
        self._proxies = ProxySet(lambda: self._state, self._changes)
        self._sets: dict[str, ReplicaSet] = {}
        self._errors: dict[str, Exception] = {}  # by version, until its `deploy` has returned
        self._stamp = ""  # of the table
        self._proxies.see(tinyray.nodes())
        self._follow()
        spawn(self._reconcile())
        spawn(self._publish())

    async def start(self, options: HttpOptions) -> HttpOptions | Exception:
        """Return the options that are in force."""
        proxies = self._proxies
        await self._changes.until(lambda: self._state.http or self._state == State())  # a shutdown is over
        proxies.see(await asyncio.to_thread(tinyray.nodes))
        async with self._edit() as state:
            is_first = state.http is None
            options = state.http = state.http or options
            proxies.plan(state)

        def have_settled() -> list[bool]:
            return [proxy.is_ready or bool(proxy.error) for proxy in proxies.supervisors.values()]

        if not await self._changes.until(lambda: any(have_settled()), _FIRST_PROXY_SECONDS):
            raise TimeoutError(f"no proxy started within {_FIRST_PROXY_SECONDS} s")
        if is_first:
            await self._changes.until(lambda: all(have_settled()), _OTHER_PROXIES_SECONDS)
            for proxy in proxies.supervisors.values():
                if isinstance(proxy.error, RayTaskError):
                    reason = str(proxy.error.cause).partition(" (while")[0]
                    await self.shutdown()
                    return OSError(
                        f"cannot listen on {options.host} port {options.port}: {reason}. Choose another."
                    )
        return options

    async def deploy(self, version_id: str, version: Version, code: bytes) -> Exception | None:
        """Return when the version serves, or with the reason why it never will."""
        async with self._edit() as state:
            if state.http is None:
                return RuntimeError("Serve was shut down")
            for other in state.versions.values():
                is_rival = other.app != version.app and other.stage != "retiring"
                if is_rival and version.route_prefix and other.route_prefix == version.route_prefix:
                    return ValueError(f"the application {other.app!r} has the route {other.route_prefix!r}")
            if version_id not in state.versions:
                await asyncio.to_thread(_state.save_code, version_id, code)
                state.retire(version.app, "starting")
                state.versions[version_id] = version
        replicas = self._sets[version_id]
        await self._changes.until(lambda: replicas.version.stage != "starting")
        if replicas.version.stage == "retiring":
            await self._changes.until(replicas.is_gone, _CLOSING_SECONDS)
            overtaken = RuntimeError(
                f"{version.app!r} was replaced or deleted before this version had started"
            )
            return self._errors.pop(version_id, overtaken)
        await self._changes.until(lambda: self._proxies.table is not None)
        await self._proxies.spread()
        earlier = self._sets_of(version.app, "retiring")
        await self._changes.until(lambda: all(old.is_closed() for old in earlier), _CLOSING_SECONDS)
        return None

    async def delete(self, app: str) -> None:
        async with self._edit() as state:
            state.retire(app)
            doomed = state.versions_of(app).keys()
        await self._changes.until(lambda: doomed.isdisjoint(self._state.versions))
        await self._proxies.spread()

    async def shutdown(self) -> None:
        """The proxies go first, so that the requests that they have taken are served."""
        async with self._edit() as state:
            state.http = None
        await self._changes.until(lambda: self._state.http or self._state == State())

    async def table(self, known_stamp: str | None) -> tuple[str, Table]:
        """A long poll, for handles."""
        await self._changes.until(lambda: self._proxies.table is not None)
        await self._changes.until(lambda: self._stamp != known_stamp, _POLL_SECONDS)
        return self._stamp, self._proxies.table or {}

    async def status(self) -> ServeStatus:
        apps = dict.fromkeys(version.app for version in self._state.versions.values())
        return ServeStatus(self._proxies.status(), {app: self._status_of(app) for app in apps})

    def _status_of(self, app: str) -> ApplicationStatus:
        sets, serving = self._sets_of(app), self._sets_of(app, "serving")
        details = (serving or sets)[-1].version.route_prefix, [row for each in sets for row in each.status()]
        if self._sets_of(app, "starting"):
            return ApplicationStatus("DEPLOYING", *details)
        if not serving:
            return ApplicationStatus("DELETING", *details)
        return ApplicationStatus("RUNNING" if serving[0].is_ready() else "UNHEALTHY", *details)

    def _sets_of(self, app: str, *stages: Stage) -> list[ReplicaSet]:
        return [self._sets[version_id] for version_id in self._state.versions_of(app, *stages)]

    @contextlib.asynccontextmanager
    async def _edit(self) -> AsyncIterator[State]:
        """A change takes effect only once it is stored."""
        async with self._editing:
            state = copy.deepcopy(self._state)
            yield state
            if state != self._state:
                await asyncio.to_thread(_state.save, state)
                self._state = state
                self._follow()

    def _follow(self) -> None:
        for version_id in self._sets.keys() - self._state.versions.keys():
            for replica in self._sets.pop(version_id).replicas:
                replica.task.cancel()
        for version_id, version in self._state.versions.items():
            if version_id not in self._sets:
                self._sets[version_id] = ReplicaSet(version_id, version, self._changes, self._spread)
            self._sets[version_id].version = version
        self._proxies.follow()
        self._refresh_table()
        self._changes.notify()

    async def _reconcile(self) -> None:
        while True:
            try:
                self._proxies.see(await asyncio.to_thread(tinyray.nodes))
                async with self._edit() as state:
                    self._proxies.plan(state)
                    for version_id in list(state.versions):
                        await self._advance(state, version_id)
            except Exception as error:
                logger.warning("a round of reconciling failed, and will be repeated: %r", error)
                await asyncio.sleep(_ROUND_SECONDS)
            await self._changes.until(self._has_work, _ROUND_SECONDS)

    def _has_work(self) -> bool:
        return any(
            replicas.is_gone()
            or (replicas.version.stage == "starting" and (replicas.is_ready() or replicas.start_error()))
            for replicas in self._sets.values()
        )

    async def _advance(self, state: State, version_id: str) -> None:
        version, replicas = state.versions[version_id], self._sets[version_id]
        if replicas.is_gone():
            await asyncio.to_thread(_state.delete_code, version_id)
            del state.versions[version_id]
        elif state.http is None:
            if not state.sites or version.stage == "starting":
                version.stage = "retiring"
        elif version.stage == "serving":
            if replicas.given_up and not state.versions_of(version.app, "starting"):
                replicas.given_up = 0  # the update failed
        elif version.stage == "starting":
            if replicas.is_ready():
                logger.info("%r now serves version %s", version.app, version_id)
                state.retire(version.app, "serving")
                version.stage = "serving"
            elif error := replicas.start_error():
                self._errors[version_id] = error
                version.stage = "retiring"
            elif replicas.lacks_room():
                for old in self._sets_of(version.app, "serving"):
                    old.given_up = max(old.given_up, min(len(replicas.ready()), len(old.replicas)))

    async def _publish(self) -> None:
        """Proxies keep their table until the replicas that it names have been adopted."""
        inherited = [r for s in self._sets.values() if s.version.stage == "serving" for r in s.replicas]
        await self._changes.until(lambda: all(r.is_ready or r.is_new for r in inherited), _ADOPTION_SECONDS)
        self._proxies.table = {}
        self._refresh_table()
        self._changes.notify()
        while True:
            await self._changes.until(lambda: self._routes() != self._proxies.table)
            self._refresh_table()

    async def _spread(self) -> None:
        self._refresh_table()
        await self._proxies.spread()

    def _refresh_table(self) -> None:
        if self._proxies.table is not None and (table := self._routes()) != self._proxies.table:
            self._proxies.table, self._stamp = table, uuid.uuid4().hex
            self._changes.notify()

    def _routes(self) -> Table:
        table = {}
        for replicas in self._sets.values():
            version = replicas.version
            if version.stage == "serving":
                heirs = self._sets_of(version.app, "starting") if replicas.given_up else []
                ready = tuple(actor for each in (replicas, *heirs) for actor in each.ready())
                limits = version.options.max_ongoing_requests, version.options.max_queued_requests
                table[version.app] = Route(version.route_prefix, *limits, ready)
        return table
