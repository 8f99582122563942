"""In the controller: a proxy for each live node, its port, and the routing table that it is sent."""

from __future__ import annotations

import ipaddress
import math
from collections.abc import Callable
from time import monotonic
from typing import Any

import tinyray
from tinyray.actor import ActorHandle
from tinyray.serve._proxy import Proxy
from tinyray.serve._state import Site, State
from tinyray.serve._status import ProxyStatus, StatusName
from tinyray.serve._supervisor import CHECK_PERIOD_SECONDS, Supervisor
from tinyray.serve._table import Report, Table
from tinyray.serve._waiting import Changes, within
from tinyray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

_START_SECONDS = 30
_CHECK_SECONDS = 10
_SHUTDOWN_SECONDS = 5
_TABLE_SECONDS = 3
_DOUBT_SECONDS = 2
_LONGEST_DOUBT_SECONDS = 20

_ProxyActor = tinyray.remote(max_concurrency=1_000_000)(Proxy)  # each stream may have a call waiting


class ProxySet:
    def __init__(
        self, state: Callable[[], State], changes: Changes, on_report: Callable[[Report], None]
    ) -> None:
        self.supervisors: dict[str, ProxySupervisor] = {}
        self.table: Table | None = None  # None until the replicas of an earlier controller have been found
        self.nodes: dict[str, dict[str, Any]] = {}  # the live ones
        self.state = state
        self.changes = changes
        self.on_report = on_report
        self._first_seen: dict[str, float] = {}

    def see(self, nodes: list[dict[str, Any]]) -> None:
        self.nodes = {node["NodeID"]: node for node in nodes if node["Alive"]}
        self._first_seen = {node_id: self._first_seen.get(node_id, monotonic()) for node_id in self.nodes}
        self.changes.notify()

    def plan(self, state: State) -> None:
        """Bring `state.sites` up to date."""
        for node_id, proxy in self.supervisors.items():
            if proxy.is_absent and not proxy.is_wanted():
                del state.sites[node_id]
            elif proxy.port:
                state.sites[node_id].port = proxy.port
        for node_id, node in self.nodes.items():
            if state.http and node_id not in state.sites and _has_proxy(node, state.http.location):
                site = Site(_machine_of(node), node["NodeManagerAddress"], state.http.port)
                if holder := self._holder(state, site):
                    # It may be lost and not yet declared dead, and then its port is this node's to take.
                    if (
                        self._is_in_doubt(holder)
                        and _since(self._first_seen[node_id]) < _LONGEST_DOUBT_SECONDS
                    ):
                        continue
                    site.port = 0
                state.sites[node_id] = site

    def follow(self) -> None:
        sites = self.state().sites
        for node_id in self.supervisors.keys() - sites.keys():
            self.supervisors.pop(node_id).task.cancel()
        for node_id in sites:
            if node_id not in self.supervisors:
                self.supervisors[node_id] = ProxySupervisor(node_id, self)

    async def await_table(self) -> None:
        """Give the proxies a moment to take the latest table. Old replicas refuse a proxy that is late."""
        await self.changes.until(
            lambda: all(proxy.table is self.table for proxy in self.supervisors.values() if proxy.is_ready),
            _TABLE_SECONDS,
        )

    def status(self) -> dict[str, ProxyStatus]:
        state = self.state()
        host = state.http.host if state.http else ""
        return {
            node_id: ProxyStatus(
                StatusName(proxy.health),
                state.sites[node_id].ip if host in ("0.0.0.0", "::", "") else host,
                proxy.port or state.sites[node_id].port or None,
                proxy.pid,
                proxy.message,
            )
            for node_id, proxy in self.supervisors.items()
        }

    def _holder(self, state: State, site: Site) -> str | None:
        """The node whose proxy has that port on that machine."""
        for node_id, other in state.sites.items():
            if site.port and (other.machine, other.port) == (site.machine, site.port):
                return node_id
        return None

    def _is_in_doubt(self, node_id: str) -> bool:
        proxy = self.supervisors.get(node_id)
        return proxy is not None and not (
            proxy.is_wanted() and (proxy.is_new or _since(proxy.last_answer) < _DOUBT_SECONDS)
        )


class ProxySupervisor(Supervisor):
    def __init__(self, node_id: str, proxies: ProxySet) -> None:
        self.port: int | None = None
        self.table: Table | None = None  # the last that it took
        self.last_answer = -math.inf
        self._node_id = node_id
        self._proxies = proxies
        super().__init__(
            f"proxy/{node_id}",
            lambda: bool(proxies.state().http) and node_id in proxies.nodes,
            proxies.changes,
        )

    def _create(self, **options: Any) -> ActorHandle[Any]:
        pinned = NodeAffinitySchedulingStrategy(self._node_id, soft=False)
        return _ProxyActor.options(scheduling_strategy=pinned, **options).remote(self._proxies.state().http)

    async def _start(self, actor: ActorHandle[Any]) -> None:
        await self._changes.until(lambda: self._proxies.table is not None)
        table = self._proxies.table
        port = self.port or self._proxies.state().sites[self._node_id].port
        self.port, self.pid = await within(
            _START_SECONDS, "it did not start", actor.start.remote(port, table)
        )
        self.table, self.last_answer = table, monotonic()

    async def _check(self, actor: ActorHandle[Any]) -> None:
        is_stale = await self._changes.until(
            lambda: self.table is not self._proxies.table, CHECK_PERIOD_SECONDS
        )
        table = self._proxies.table
        report = await within(
            _CHECK_SECONDS, "it did not answer", actor.check.remote(table if is_stale else None)
        )
        self._proxies.on_report(report)
        self.table, self.last_answer = table, monotonic()
        if is_stale:
            self._changes.notify()

    async def _wind_down(self, actor: ActorHandle[Any]) -> None:
        await within(_SHUTDOWN_SECONDS, "it did not shut down", actor.shutdown.remote())


def _has_proxy(node: dict[str, Any], location: str) -> bool:
    return location == "EveryNode" or (
        location == "HeadOnly" and "node:__internal_head__" in node["Resources"]
    )


def _machine_of(node: dict[str, Any]) -> str:
    ip = node["NodeManagerAddress"]
    return f"{node['NodeManagerHostname']} {'' if ipaddress.ip_address(ip).is_loopback else ip}".strip()


def _since(moment: float) -> float:
    return monotonic() - moment
