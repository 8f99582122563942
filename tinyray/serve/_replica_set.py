"""In the controller: the replicas of one deployment in one version."""

from __future__ import annotations

import asyncio
import collections
import contextlib
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any

import tinyray
import tinyray.util
from tinyray.actor import ActorHandle
from tinyray.exceptions import RayTaskError
from tinyray.serve._autoscaling import Autoscaler
from tinyray.serve._context import ReplicaContext, ReplicaRank
from tinyray.serve._liveness import is_running
from tinyray.serve._replica import Replica
from tinyray.serve._state import Part, Version
from tinyray.serve._status import DeploymentStatus, ReplicaStatus, StatusName
from tinyray.serve._supervisor import CHECK_PERIOD_SECONDS, Misplaced, Supervisor
from tinyray.serve._table import Member
from tinyray.serve._waiting import Changes, within
from tinyray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

_MOST_FAILED_STARTS = 3
_PLACEMENT_SECONDS = 2  # after which a replica that needs resources is taken to wait for them
_BUSY_SECONDS = 300  # how long a replica may block its loop, if its process is running
_STATES = {"STARTING": "STARTING", "UNHEALTHY": "STARTING", "HEALTHY": "RUNNING", "DRAINING": "STOPPING"}

# A replica limits its requests by itself, and a health check must never wait behind them.
_ReplicaActor = tinyray.remote(max_concurrency=1_000_000, scheduling_strategy="SPREAD")(Replica)


class ReplicaSet:
    def __init__(
        self,
        version_id: str,
        version: Version,
        part: Part,
        is_retired: Callable[[], bool],
        changes: Changes,
        await_proxies: Callable[[], Awaitable[None]],
    ) -> None:
        """`await_proxies` returns when the proxies have the latest table."""
        self.app = version.app
        self.deployments = tuple(each.options.name for each in version.parts)
        self.version_id = version_id
        self.is_retired = is_retired
        self.changes = changes
        self.await_proxies = await_proxies
        self.given_up = 0  # replicas that made room for those of the next version
        self.replicas: list[ReplicaSupervisor] = []
        self.autoscaler = Autoscaler(config) if (config := part.options.autoscaling_config) else None
        self.follow(part)

    def follow(self, part: Part) -> None:
        self.part = part
        self.replicas += [ReplicaSupervisor(self, i) for i in range(len(self.replicas), part.highest_target)]

    @property
    def size(self) -> int:
        return 0 if self.is_retired() else max(self.part.target - self.given_up, 0)

    def ready(self) -> list[Member]:
        return [
            Member(r.actor, r.node_id, r.pid)
            for r in self.replicas[: self.size]
            if r.is_ready and r.actor is not None and r.node_id and r.pid
        ]

    def is_ready(self) -> bool:
        return all(replica.is_ready for replica in self.replicas[: self.part.target])

    def is_closed(self) -> bool:
        return all(replica.is_closed or replica.is_absent for replica in self.replicas)

    def is_gone(self) -> bool:
        return self.is_retired() and all(replica.is_absent for replica in self.replicas)

    def start_error(self) -> Exception | None:
        """A replica that merely died gets more tries, since the fault may have been its node's."""
        tries = self.part.options.max_constructor_retry_count
        for replica in self.replicas:
            is_its_own = isinstance(replica.error, RayTaskError | TimeoutError)
            if replica.failures >= (tries if is_its_own else max(tries, _MOST_FAILED_STARTS)):
                return replica.error
        return None

    def keeps_failing(self) -> bool:
        """Whether a request would wait in vain."""
        tries = max(self.part.options.max_constructor_retry_count, _MOST_FAILED_STARTS)
        wanted = self.replicas[: self.size]
        return bool(wanted) and all(isinstance(r.error, RayTaskError) and r.failures > tries for r in wanted)

    def lacks_room(self) -> bool:
        """Whether resources are all that keeps it from being ready."""
        options = self.part.options
        unready = [replica for replica in self.replicas[: self.size] if not replica.is_ready]
        return bool(unready and (options.ray_actor_options or options.placement_group_bundles)) and all(
            replica.unplaced_since and monotonic() - replica.unplaced_since > _PLACEMENT_SECONDS
            for replica in unready
        )

    def full_nodes(self) -> list[str]:
        most = self.part.options.max_replicas_per_node
        counts = collections.Counter(r.node_id for r in self.replicas if r.pid and r.node_id)
        return [node_id for node_id, count in counts.items() if most and count >= most]

    def status(self, *, is_starting: bool) -> DeploymentStatus:
        present = [replica for replica in self.replicas if not replica.is_absent]
        rows = [ReplicaStatus(r.health, r.node_id if r.pid else None, r.pid, r.message) for r in present]
        states = collections.Counter(StatusName(_STATES[row.status]) for row in rows)
        message = next((row.message for row in rows if row.message), "")
        if is_starting:
            status = DeploymentStatus.UPDATING
        elif not self.is_ready():
            is_growing = self.autoscaler and not message
            status = DeploymentStatus.UPSCALING if is_growing else DeploymentStatus.UNHEALTHY
        else:
            status = (
                DeploymentStatus.DOWNSCALING if len(rows) > self.part.target else DeploymentStatus.HEALTHY
            )
        return DeploymentStatus(status, dict(states), message, rows)


class ReplicaSupervisor(Supervisor):
    def __init__(self, siblings: ReplicaSet, index: int) -> None:
        self.node_id: str | None = None
        self.unplaced_since: float | None = None
        self.is_closed = False
        self._set = siblings
        self._index = index
        self._options = siblings.part.options
        self._is_spare = False  # the autoscaler has no use for it, and it has finished its requests
        super().__init__(
            f"replica/{siblings.app}/{siblings.part.id}/{index}", self._is_wanted, siblings.changes
        )

    def _is_wanted(self) -> bool:
        """A replica that is scaled away gets no more requests, but stays until it has finished its last."""
        if self._index < self._set.size:
            return True
        is_scaled_away = self._index >= self._set.part.target and not self._set.is_retired()
        return is_scaled_away and self.is_ready and not self._is_spare

    def _create(self, **options: Any) -> ActorHandle[Any]:
        siblings = self._set
        options |= self._options.ray_actor_options
        if full := siblings.full_nodes():
            elsewhere = {"ray.io/node-id": f"!in({','.join(full)})"}
            options["label_selector"] = elsewhere | (options.get("label_selector") or {})
        if bundles := self._options.placement_group_bundles:
            strategy = self._options.placement_group_strategy
            group = self._group() or tinyray.util.placement_group(bundles, strategy, self.name, "detached")
            options["scheduling_strategy"] = PlacementGroupSchedulingStrategy(group, 0, True)
        rank = ReplicaRank(self._index)
        context = ReplicaContext(
            siblings.app,
            self._options.name,
            "",
            siblings.version_id,
            rank,
            siblings.size,
            siblings.deployments,
        )
        return _ReplicaActor.options(**options).remote(siblings.part.id, self._options, context)

    def _group(self) -> Any:
        with contextlib.suppress(ValueError):
            return tinyray.util.get_placement_group(self.name)
        return None

    async def _clean_up(self) -> None:
        if self._options.placement_group_bundles and (group := await asyncio.to_thread(self._group)):
            await asyncio.to_thread(tinyray.util.remove_placement_group, group)

    async def _start(self, actor: ActorHandle[Any]) -> None:
        options = self._options
        name, seconds = options.name, options.start_timeout_s
        self.is_closed, self._is_spare, self.unplaced_since = False, False, monotonic()
        needs = str(options.placement_group_bundles or options.ray_actor_options)
        if options.max_replicas_per_node:
            needs += f" and max_replicas_per_node={options.max_replicas_per_node}"
        try:
            complaint = f"no node had room for a replica of {name} with {needs}"
            node_id, pid = await within(seconds, complaint, actor.identify.remote())
        finally:
            self.unplaced_since = None
        if self.is_new and node_id in self._set.full_nodes():  # a sibling was placed there meanwhile
            raise Misplaced
        self.node_id, self.pid = node_id, pid
        await within(seconds, f"a replica of {name} did not start", actor.start.remote())

    async def _check(self, actor: ActorHandle[Any]) -> None:
        was_scaled_away = self._index >= self._set.part.target
        await asyncio.sleep(min(CHECK_PERIOD_SECONDS, self._options.health_check_period_s))
        answer, began = actor.check.remote(self._set.part.target), monotonic()
        while True:
            try:
                ongoing = await within(self._options.health_check_timeout_s, "it did not answer", answer)
                break
            except TimeoutError as error:
                assert self.node_id and self.pid
                gives_up = isinstance(error, RayTaskError) or monotonic() - began > _BUSY_SECONDS
                if gives_up or not await is_running(self.node_id, self.pid):
                    raise
        self._is_spare = was_scaled_away and not ongoing
        if self._is_spare:
            self._changes.notify()

    async def _wind_down(self, actor: ActorHandle[Any]) -> None:
        async def drain() -> None:
            await actor.close.remote()
            self.is_closed = True
            self._changes.notify()
            await actor.drain.remote()

        if not self.is_new:  # a new one has never been sent a request
            await self._set.await_proxies()
            await within(self._options.graceful_shutdown_timeout_s, "it did not drain", drain())
