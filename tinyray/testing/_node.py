"""How a test describes and holds nodes. It stands apart so that `Cluster` need not import the injector."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Node:
    """What `Cluster.add_node` returns."""

    node_id: str

    @property
    def unique_id(self) -> str:
        return self.node_id


def check_node_list(nodes: object) -> None:
    if not (nodes and isinstance(nodes, list | tuple) and all(isinstance(node, dict) for node in nodes)):
        raise TypeError(f"nodes must be a list with a dict for each node, not {nodes!r}")
