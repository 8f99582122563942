"""`ray._private.state`: the tables of nodes and their resources."""

from __future__ import annotations

from tinyray import available_resources, cluster_resources, nodes
from tinyray._alias.constants import NODE_ID_PREFIX
from tinyray._api import cluster_info, session
from tinyray._model.resources import to_quantities

__all__ = ["available_resources", "cluster_resources", "nodes"]


def available_resources_per_node() -> dict[str, dict[str, float]]:
    return {
        node.info.ref.id: {name: free for name, free in to_quantities(node.load.available).items() if free}
        for node in cluster_info._live_nodes(fresh_load=True)
    }


def total_resources_per_node() -> dict[str, dict[str, float]]:
    return {node["NodeID"]: node["Resources"] for node in nodes() if node["Alive"]}


def current_node_id() -> str:
    return NODE_ID_PREFIX + session.client().node.ip


def node_ids() -> list[str]:
    return [NODE_ID_PREFIX + node["NodeManagerAddress"] for node in nodes() if node["Alive"]]
