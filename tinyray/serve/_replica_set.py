"""In the controller: the replicas of one version."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any

import tinyray
from tinyray.actor import ActorHandle
from tinyray.exceptions import RayTaskError
from tinyray.serve._replica import Replica
from tinyray.serve._state import Version
from tinyray.serve._status import ReplicaStatus
from tinyray.serve._supervisor import CHECK_PERIOD_SECONDS, Supervisor
from tinyray.serve._waiting import Changes, within

_MOST_FAILED_STARTS = 3
_PLACEMENT_SECONDS = 2  # after which a replica that needs resources is taken to wait for them

# A replica limits its requests by itself, and a health check must never wait behind them.
_ReplicaActor = tinyray.remote(max_concurrency=1_000_000, scheduling_strategy="SPREAD")(Replica)


class ReplicaSet:
    def __init__(
        self, version_id: str, version: Version, changes: Changes, spread: Callable[[], Awaitable[None]]
    ) -> None:
        """`spread` returns when the proxies have the latest table."""
        self.id = version_id
        self.version = version
        self.given_up = 0  # replicas that made room for those of the next version
        self.changes = changes
        self.spread = spread
        self.replicas = [ReplicaSupervisor(self, index) for index in range(version.options.num_replicas)]

    @property
    def size(self) -> int:
        return 0 if self.version.stage == "retiring" else len(self.replicas) - self.given_up

    def ready(self) -> list[ActorHandle[Any]]:
        return [r.actor for r in self.replicas if r.actor is not None and r.is_ready and r.is_wanted()]

    def is_ready(self) -> bool:
        return all(replica.is_ready for replica in self.replicas)

    def is_closed(self) -> bool:
        return all(replica.is_closed or replica.is_absent for replica in self.replicas)

    def is_gone(self) -> bool:
        return self.version.stage == "retiring" and all(replica.is_absent for replica in self.replicas)

    def start_error(self) -> Exception | None:
        """A replica that merely died gets more tries, since the fault may have been its node's."""
        for replica in self.replicas:
            if (
                isinstance(replica.error, RayTaskError | TimeoutError)
                or replica.failures >= _MOST_FAILED_STARTS
            ):
                return replica.error
        return None

    def lacks_room(self) -> bool:
        """Whether resources are all that keeps it from being ready."""
        unready = [replica for replica in self.replicas if not replica.is_ready]
        return bool(unready and self.version.options.ray_actor_options) and all(
            replica.unplaced_since and monotonic() - replica.unplaced_since > _PLACEMENT_SECONDS
            for replica in unready
        )

    def status(self) -> list[ReplicaStatus]:
        return [
            ReplicaStatus(
                replica.health, replica.node_id if replica.pid else None, replica.pid, replica.message
            )
            for replica in self.replicas
            if not replica.is_absent
        ]


class ReplicaSupervisor(Supervisor):
    def __init__(self, siblings: ReplicaSet, index: int) -> None:
        self.node_id: str | None = None
        self.unplaced_since: float | None = None
        self.is_closed = False
        self._set = siblings
        self._options = siblings.version.options
        name = f"replica/{siblings.version.app}/{siblings.id}/{index}"
        super().__init__(name, lambda: index < siblings.size, siblings.changes)

    def _create(self, **options: Any) -> ActorHandle[Any]:
        options |= self._options.ray_actor_options
        return _ReplicaActor.options(**options).remote(self._set.id, self._options)

    async def _start(self, actor: ActorHandle[Any]) -> None:
        name, seconds = self._options.name, self._options.start_timeout_s
        self.is_closed, self.unplaced_since = False, monotonic()
        try:
            complaint = f"no node had room for a replica of {name} with {self._options.ray_actor_options}"
            self.node_id, self.pid = await within(seconds, complaint, actor.identify.remote())
        finally:
            self.unplaced_since = None
        await within(seconds, f"a replica of {name} did not start", actor.start.remote())

    async def _check(self, actor: ActorHandle[Any]) -> None:
        await asyncio.sleep(min(CHECK_PERIOD_SECONDS, self._options.health_check_period_s))
        await within(self._options.health_check_timeout_s, "it did not answer", actor.check.remote())

    async def _wind_down(self, actor: ActorHandle[Any]) -> None:
        async def drain() -> None:
            await actor.close.remote()
            self.is_closed = True
            self._changes.notify()
            await actor.drain.remote()

        if not self.is_new:  # or else no request has ever been sent to it
            await self._set.spread()
            await within(self._options.graceful_shutdown_timeout_s, "it did not drain", drain())
