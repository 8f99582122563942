"""The detached actor that reconciles what is wanted with what exists.

It may restart at any point, and its callers then repeat their calls, so every method is safe to repeat.
A stored actor keeps the signatures that its first release gave it, so no method or parameter can be added.
"""

from __future__ import annotations

import asyncio
import contextlib
import copy
import dataclasses
import logging
import uuid
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from time import monotonic

import tinyray
from tinyray.exceptions import RayTaskError
from tinyray.serve import _state
from tinyray.serve._autoscaling import clamped
from tinyray.serve._options import HttpOptions
from tinyray.serve._proxy_set import ProxySet
from tinyray.serve._rollout import Rollout
from tinyray.serve._state import Stage, State, Version
from tinyray.serve._status import ApplicationStatus, DeploymentStatus, ServeStatus
from tinyray.serve._supervisor import logger
from tinyray.serve._table import Report, Table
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
        self._proxies = ProxySet(lambda: self._state, self._changes, self._note_loads)
        self._rollouts: dict[str, Rollout] = {}
        self._errors: dict[str, Exception] = {}  # by version, until its `deploy` has returned
        self._stamp = uuid.uuid4().hex  # changes whenever the routing table does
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

        if options.location == "Disabled":
            return options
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

    async def deploy(self, version_id: str, version: Version, code: dict[str, bytes]) -> Exception | None:
        """Return when the version serves, or with the reason why it never will."""
        async with self._edit() as state:
            if state.http is None:
                return RuntimeError("Serve was shut down")
            for other in state.versions.values():
                is_rival = other.app != version.app and other.stage != "retiring"
                if is_rival and version.route_prefix and other.route_prefix == version.route_prefix:
                    return ValueError(f"the application {other.app!r} has the route {other.route_prefix!r}")
            if version_id not in state.versions:
                for part_id, packed in code.items():
                    await asyncio.to_thread(_state.save_code, part_id, packed)
                for part in version.parts:
                    if part.options.logging_config is None:
                        part.options = dataclasses.replace(
                            part.options, logging_config=state.http.logging_config
                        )
                for old in state.versions_of(version.app, "serving").values():
                    _keep_replica_counts(old, version)
                state.retire(version.app, "starting")
                state.versions[version_id] = version
        rollout = self._rollouts[version_id]
        await self._changes.until(lambda: rollout.version.stage != "starting")
        if rollout.version.stage == "retiring":
            await self._changes.until(rollout.is_gone, _CLOSING_SECONDS)
            overtaken = RuntimeError(
                f"{version.app!r} was replaced or deleted before this version had started"
            )
            return self._errors.pop(version_id, overtaken)
        await self._changes.until(lambda: self._proxies.table is not None)
        await self._proxies.await_table()
        earlier = [old.ingress for old in self._rollouts_of(version.app, "retiring")]
        await self._changes.until(lambda: all(old.is_closed() for old in earlier), _CLOSING_SECONDS)
        return None

    async def delete(self, app: str) -> None:
        async with self._edit() as state:
            state.retire(app)
            doomed = state.versions_of(app).keys()
        await self._changes.until(lambda: doomed.isdisjoint(self._state.versions))
        await self._proxies.await_table()

    async def shutdown(self) -> None:
        """The proxies go first, so that the requests that they have taken are served."""
        async with self._edit() as state:
            state.http = None
        await self._changes.until(lambda: self._state.http or self._state == State())

    async def table(self, report: Report) -> tuple[str, Table | None]:
        """A long poll, for handles. Return the stamp, and the table unless the caller has it already."""
        self._note_loads(report)
        await self._changes.until(lambda: self._proxies.table is not None)
        self._refresh_table()
        await self._changes.until(lambda: self._stamp != report.stamp, _POLL_SECONDS)
        return self._stamp, None if self._stamp == report.stamp else self._proxies.table

    async def status(self) -> ServeStatus:
        apps = dict.fromkeys(version.app for version in self._state.versions.values())
        return ServeStatus(self._proxies.status(), {app: self._status_of(app) for app in apps})

    def _status_of(self, app: str) -> ApplicationStatus:
        rollouts, serving, starting = (self._rollouts_of(app, *s) for s in ((), ["serving"], ["starting"]))
        statuses = {
            rollout: {n: each.status(is_starting=rollout in starting) for n, each in rollout.sets.items()}
            for rollout in rollouts
        }
        replicas = [row for status in statuses.values() for each in status.values() for row in each.replicas]
        latest = (starting or serving or rollouts)[-1]
        unhealthy = [n for n, each in statuses[latest].items() if each.status == DeploymentStatus.UNHEALTHY]
        if starting or not serving:
            status, message = ApplicationStatus.DEPLOYING if starting else ApplicationStatus.DELETING, ""
        elif unhealthy:
            status, message = ApplicationStatus.UNHEALTHY, f"replicas of {', '.join(unhealthy)} are missing"
        else:
            status, message = ApplicationStatus.RUNNING, ""
        prefix = (serving or rollouts)[-1].version.route_prefix
        return ApplicationStatus(
            status, prefix, replicas, statuses[latest], message, latest.version.deployed_at
        )

    def _rollouts_of(self, app: str, *stages: Stage) -> list[Rollout]:
        return [self._rollouts[version_id] for version_id in self._state.versions_of(app, *stages)]

    def _note_loads(self, report: Report) -> None:
        for each in (each for rollout in self._rollouts.values() for each in rollout.sets.values()):
            if each.autoscaler and each.part.id in report.loads:
                each.autoscaler.report(report.sender, report.loads[each.part.id], monotonic())
                if not each.part.target:
                    self._changes.notify()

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
        """Bring the rollouts, the proxies and the routing table into line with the state."""
        for version_id in self._rollouts.keys() - self._state.versions.keys():
            for each in self._rollouts.pop(version_id).sets.values():
                for replica in each.replicas:
                    replica.task.cancel()
        for version_id, version in self._state.versions.items():
            if version_id not in self._rollouts:
                self._rollouts[version_id] = Rollout(version_id, version, self._changes, self._await_proxies)
            self._rollouts[version_id].follow(version)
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
            rollout.is_gone()
            or (rollout.version.stage == "starting" and (rollout.is_ready() or rollout.start_error()))
            or any(
                s.autoscaler and s.autoscaler.has_new_load and not s.part.target
                for s in rollout.sets.values()
            )
            for rollout in self._rollouts.values()
        )

    async def _advance(self, state: State, version_id: str) -> None:
        version, rollout = state.versions[version_id], self._rollouts[version_id]
        if rollout.is_gone():
            for part in version.parts:
                await asyncio.to_thread(_state.delete_code, part.id)
            del state.versions[version_id]
            return
        if state.http is None:
            if not state.sites or version.stage == "starting":
                version.stage = "retiring"
        elif version.stage == "serving":
            if not state.versions_of(version.app, "starting"):
                rollout.take_room_back()  # in case an update failed
        elif version.stage == "starting":
            if rollout.is_ready():
                logger.info("%r now serves version %s", version.app, version_id)
                state.retire(version.app, "serving")
                version.stage = "serving"
            elif error := rollout.start_error():
                self._errors[version_id] = error
                version.stage = "retiring"
            else:
                for old in self._rollouts_of(version.app, "serving"):
                    old.make_room_for(rollout)
        for part in version.parts:
            autoscaler = rollout.sets[part.options.name].autoscaler
            if autoscaler and (target := autoscaler.decide(part.target, monotonic())) != part.target:
                logger.info(
                    "%s of %r goes from %d replicas to %d",
                    part.options.name,
                    version.app,
                    part.target,
                    target,
                )
                part.target, part.highest_target = target, max(target, part.highest_target)

    async def _publish(self) -> None:
        """Proxies keep their table until the replicas that it names have been adopted."""
        serving = [rollout for rollout in self._rollouts.values() if rollout.version.stage == "serving"]
        inherited = [r for rollout in serving for s in rollout.sets.values() for r in s.replicas[: s.size]]
        await self._changes.until(lambda: all(r.is_ready or r.is_new for r in inherited), _ADOPTION_SECONDS)
        self._proxies.table = {}
        self._refresh_table()
        self._changes.notify()
        while True:
            await self._changes.until(lambda: self._routes() != self._proxies.table)
            self._refresh_table()

    async def _await_proxies(self) -> None:
        self._refresh_table()
        await self._proxies.await_table()

    def _refresh_table(self) -> None:
        if self._proxies.table is not None and (table := self._routes()) != self._proxies.table:
            self._proxies.table, self._stamp = table, uuid.uuid4().hex
            self._changes.notify()

    def _routes(self) -> Table:
        table: Table = {}
        for rollout in self._rollouts.values():
            version = rollout.version
            successors = self._rollouts_of(version.app, "starting") if version.stage == "serving" else []
            routes = rollout.routes(successors[0] if successors else None)
            table |= routes
            if version.stage == "starting":
                # A constructor may give its handles to tasks, which look deployments up without a version.
                unversioned = {k._replace(version_id=""): r for k, r in routes.items() if k.deployment}
                table = unversioned | table
        return table


def _keep_replica_counts(old: Version, new: Version) -> None:
    """An update under load starts with as many replicas as the load had brought about."""
    targets = {part.options.name: part.target for part in old.parts}
    for part in new.parts:
        config = part.options.autoscaling_config
        if config and config.initial_replicas is None and part.options.name in targets:
            part.target = part.highest_target = clamped(config, targets[part.options.name])
