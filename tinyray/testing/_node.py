"""What a test holds of a node. It stands apart so that `Cluster` can be imported without the injector."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Node:
    """What `Cluster.add_node` returns."""

    node_id: str

    @property
    def unique_id(self) -> str:
        return self.node_id
