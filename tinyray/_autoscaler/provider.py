"""What the autoscaler needs of whatever makes machines."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

LAUNCH_LABEL = "tinyray/launch-id"


@dataclass(frozen=True)
class NodeType:
    """One `[node_types.NAME]` table. `resources` includes `CPU`, `GPU` and `memory`."""

    name: str
    min_nodes: int
    max_nodes: int
    resources: Mapping[str, float]
    object_store_memory: int | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)  # for the provider alone


class NodeProvider(ABC):
    """Starts and ends machines for the autoscaler.

    Its methods may block. They are called on threads, several at once, and again later if they raise.

    A new head makes a new provider, so it must keep what it knows with the machines, as in their tags.
    """

    def __init__(self, address: str, options: Mapping[str, Any]) -> None:
        """`address` is the head's, and `options` is the rest of the `[provider]` table."""
        self.address = address
        self.options = options

    @abstractmethod
    def create_node(self, launch_id: str, node_type: NodeType, labels: Mapping[str, str]) -> None:
        """Have a machine run `tinyray start --address`, with the type's resources and these `--labels`."""

    @abstractmethod
    def list_nodes(self) -> Mapping[str, str]:
        """The type's name, by launch id, of each machine of this cluster that is starting or running."""

    @abstractmethod
    def terminate_node(self, launch_id: str) -> None:
        """End the machine, unless it has ended."""
