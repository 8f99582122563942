"""`ray._private.state`: the tables of nodes and their resources."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from tinyray import nodes
from tinyray._api import runtime, worker
from tinyray._api.groups import placement_group_table
from tinyray._compat.alias.constants import NODE_ID_PREFIX
from tinyray._model.members import NodeView
from tinyray._model.resources import UNIT, Amounts, to_amounts, to_quantities
from tinyray._wire import messages as m

__all__ = ["available_resources", "cluster_resources", "nodes"]

_MOST_ROWS = 10_000
_BUNDLE_MARKER = {"bundle": 1000 * UNIT}


def _with_bundles(own: Amounts, bundles: Iterable[tuple[str, int, Amounts]]) -> Counter[str]:
    """Ray shows a bundle as resources of its node, such as `CPU_group_0_ID` and `CPU_group_ID`."""
    amounts = Counter(own)
    for group, index, bundle in bundles:
        for name, amount in (bundle | _BUNDLE_MARKER).items():
            amounts.update({f"{name}_group_{index}_{group}": amount, f"{name}_group_{group}": amount})
    return +amounts


def _reserved(node_id: str, groups: dict[str, Any]) -> list[tuple[str, int, Amounts]]:
    return [
        (group_id, index, to_amounts(group["bundles"][index]))
        for group_id, group in groups.items()
        for index, host in group["bundles_to_node_id"].items()
        if host == node_id and group["state"] != "REMOVED"
    ]


def _available() -> dict[str, Counter[str]]:
    groups, found = placement_group_table(), {}
    for node in _live_nodes(fresh_load=True):
        in_use = {(group_id, index): free for group_id, index, free in node.load.bundles}
        free = [(g, i, in_use.get((g, i), whole)) for g, i, whole in _reserved(node.info.ref.id, groups)]
        found[node.info.ref.id] = _with_bundles(node.load.available, free)
    return found


def _total() -> dict[str, Counter[str]]:
    groups = placement_group_table()
    return {
        node.info.ref.id: _with_bundles(node.info.resources, _reserved(node.info.ref.id, groups))
        for node in _live_nodes(fresh_load=False)
    }


def _is_exploring() -> bool:
    """Under `testing.explore` there is a runtime, but no core worker and no group."""
    runtime.get()
    return worker.find() is None


def available_resources() -> dict[str, float]:
    if _is_exploring():
        return runtime.get().resources(only_free=True)
    return to_quantities(sum(_available().values(), Counter()))


def cluster_resources() -> dict[str, float]:
    if _is_exploring():
        return runtime.get().resources(only_free=False)
    return to_quantities(sum(_total().values(), Counter()))


def available_resources_per_node() -> dict[str, dict[str, float]]:
    return {node: to_quantities(amounts) for node, amounts in _available().items()}


def total_resources_per_node() -> dict[str, dict[str, float]]:
    return {node: to_quantities(amounts) for node, amounts in _total().items()}


def actors(actor_id: str | None = None, job_id: Any = None, actor_state_name: str | None = None) -> Any:
    from tinyray.util.state import list_actors

    table = {
        row["actor_id"]: {
            "ActorID": row["actor_id"],
            "ActorClassName": row["class_name"],
            "IsDetached": row["is_detached"],
            "Name": row["name"],
            "JobID": row["job_id"],
            "Address": {"NodeID": row["node_id"]},
            "State": row["state"],
            "NumRestarts": row["num_restarts"],
            "Pid": row["pid"] or 0,
        }
        for row in list_actors(detail=True, limit=_MOST_ROWS)
        if actor_state_name in (None, row["state"]) and (job_id is None or job_id.hex() == row["job_id"])
    }
    return table if actor_id is None else table.get(actor_id, {})


def current_node_id() -> str:
    return NODE_ID_PREFIX + runtime.get().node_ip_address()


def node_ids() -> list[str]:
    return [NODE_ID_PREFIX + node["NodeManagerAddress"] for node in nodes() if node["Alive"]]


def _live_nodes(*, fresh_load: bool) -> list[NodeView]:
    return [node for node in worker.require().request(m.ListNodes(fresh_load)) if node.alive]
