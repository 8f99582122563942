"""Ways to say where a task or an actor should run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tinyray._api import checks
from tinyray._model.resources import LabelTest, Selector

if TYPE_CHECKING:
    from tinyray._api.group_handle import PlacementGroup


@dataclass
class NodeAffinitySchedulingStrategy:
    """Run on one node. If that is dead, unknown or too small, go elsewhere if `soft`, and else fail."""

    node_id: str
    soft: bool
    _spill_on_unavailable: bool = False  # go elsewhere also if it is busy
    _fail_on_unavailable: bool = False  # fail also if it is busy

    def __post_init__(self) -> None:
        self.node_id = checks.node_id("node_id", self.node_id)
        checks.flag("soft", self.soft)
        if self._spill_on_unavailable and not self.soft:
            raise ValueError("_spill_on_unavailable cannot be set without soft=True")
        if self._fail_on_unavailable and self.soft:
            raise ValueError("_fail_on_unavailable cannot be set with soft=True")


@dataclass
class PlacementGroupSchedulingStrategy:
    """Run in one bundle of a placement group, or with index -1 in any. Captured children run there too."""

    placement_group: PlacementGroup | None
    placement_group_bundle_index: int = -1
    placement_group_capture_child_tasks: bool | None = None


class _Operator:
    values: tuple[str, ...] = ()


class _WithValues(_Operator):
    def __init__(self, *values: str) -> None:
        if not values or not all(isinstance(value, str) for value in values):
            raise ValueError(f"{type(self).__name__}() takes one or more strings, not {values!r}")
        self.values = values


class In(_WithValues):
    """The label has one of these values."""


class NotIn(_WithValues):
    """The label is missing, or has none of these values."""


class Exists(_Operator):
    """The node has the label."""


class DoesNotExist(_Operator):
    """The node lacks the label."""


class NodeLabelSchedulingStrategy:
    """Run on a node that meets `hard`, and if one has room, `soft` too. Each is like `{"zone": In("a")}`."""

    def __init__(
        self, hard: Mapping[str, _Operator] | None, *, soft: Mapping[str, _Operator] | None = None
    ) -> None:
        self.hard = _selector("hard", hard)
        self.soft = _selector("soft", soft)
        if not (self.hard or self.soft):
            raise ValueError("this strategy would test no label: give it `hard`, `soft` or both")


def _selector(name: str, tests: Any) -> Selector:
    tests = {} if tests is None else tests
    if not isinstance(tests, Mapping) or not all(
        isinstance(k, str) and isinstance(v, _Operator) for k, v in tests.items()
    ):
        raise ValueError(f"{name} must map label keys to In, NotIn, Exists or DoesNotExist, not {tests!r}")
    return tuple(LabelTest(key, op.values, isinstance(op, NotIn | DoesNotExist)) for key, op in tests.items())


SchedulingStrategyT = (
    str
    | PlacementGroupSchedulingStrategy
    | NodeAffinitySchedulingStrategy
    | NodeLabelSchedulingStrategy
    | None
)
