"""`ray._private.state`: the tables of nodes and their resources."""

from __future__ import annotations

from typing import Any

from tinyray import available_resources, cluster_resources, nodes
from tinyray._alias.constants import NODE_ID_PREFIX
from tinyray._api import cluster_info, session
from tinyray._model.resources import to_quantities
from tinyray.util.state import list_actors

__all__ = ["available_resources", "cluster_resources", "nodes"]

_MOST_ROWS = 10_000


def available_resources_per_node() -> dict[str, dict[str, float]]:
    return {
        node.info.ref.id: {name: free for name, free in to_quantities(node.load.available).items() if free}
        for node in cluster_info._live_nodes(fresh_load=True)
    }


def total_resources_per_node() -> dict[str, dict[str, float]]:
    return {node["NodeID"]: node["Resources"] for node in nodes() if node["Alive"]}


def actors(actor_id: str | None = None, job_id: Any = None, actor_state_name: str | None = None) -> Any:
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
    return NODE_ID_PREFIX + session.client().node.ip


def node_ids() -> list[str]:
    return [NODE_ID_PREFIX + node["NodeManagerAddress"] for node in nodes() if node["Alive"]]
