"""Ways to say where a task or an actor should run."""

from dataclasses import dataclass

from tinyray._api import checks


@dataclass
class NodeAffinitySchedulingStrategy:
    """Run on one node. If that is dead, unknown or too small, go elsewhere if `soft`, and else fail."""

    node_id: str
    soft: bool

    def __post_init__(self) -> None:
        checks.text("node_id", self.node_id)
        checks.flag("soft", self.soft)
