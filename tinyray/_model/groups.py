"""Placement groups: bundles of resources that are reserved together or not at all."""

from typing import Literal

from tinyray._model.record import Record
from tinyray._model.resources import Selector, Shape

Strategy = Literal["PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD"]
GroupState = Literal["PENDING", "CREATED", "RESCHEDULING", "REMOVED"]


class Bundle(Record):
    shape: Shape
    selector: Selector = ()


class GroupSpec(Record):
    id: str
    bundles: tuple[Bundle, ...]
    strategy: Strategy
    namespace: str
    name: str = ""
    owners: tuple[str, ...] = ()  # it is removed when all these jobs have ended; with none it is detached
    preferred_node: str | None = None
    common_label: str | None = None  # all its nodes have the same value for this label


class GroupView(Record):
    """`nodes` holds a node's id for each bundle, or "" for one that has no place."""

    spec: GroupSpec
    state: GroupState
    nodes: tuple[str, ...]
    version: int = 0  # of the latest order to raylets
    attempts: int = 0
    seconds: float = 0.0  # from its creation until it was first ready
    is_feasible: bool = True
