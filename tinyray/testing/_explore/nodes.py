"""The simulated nodes, and where a task or an actor fits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tinyray._api import checks, labels, node_options
from tinyray._api.strategies import NodeAffinitySchedulingStrategy, NodeLabelSchedulingStrategy
from tinyray._model.resources import (
    NODE_ID_LABEL,
    Amounts,
    Selector,
    Shape,
    fits,
    matches,
    to_amounts,
    to_quantities,
    to_shape,
)

_REPORTED_CPUS = 8  # for programs that size their pools by the cluster


class Node:
    def __init__(self, number: int, given: Mapping[str, Any]) -> None:
        for name in given.keys() - {*node_options.NODE_ARGUMENTS}:
            raise TypeError(checks.unknown("an argument of a node", name, node_options.NODE_ARGUMENTS))
        given = {name: value for name, value in given.items() if value is not None}
        self.id = f"{number + 1:032x}"
        self.labels = {**labels.node_labels("labels", given.get("labels", {})), NODE_ID_LABEL: self.id}
        self.total = to_amounts(
            {
                "CPU": checks.quantity("num_cpus", given.get("num_cpus", _REPORTED_CPUS)),
                "GPU": checks.quantity("num_gpus", given.get("num_gpus", 0)),
                "memory": checks.quantity("memory", given.get("memory", 2**36)),
                **checks.resources("resources", given.get("resources", {})),
            }
        )
        self.free: Amounts = Counter(self.total)

    def take(self, shape: Shape, sign: int = 1) -> None:
        for name, amount in shape:
            self.free[name] -= sign * amount


class Demand(NamedTuple):
    shape: Shape
    nodes: Sequence[Node]  # those on which it may run
    is_pinned: bool = False


class Nodes:
    def __init__(self, given: Sequence[Mapping[str, Any]] | None) -> None:
        self.is_plentiful = not given
        self.all = [Node(number, node) for number, node in enumerate(given or [{}])]

    def demand(self, options: Mapping[str, Any], default_cpus: float) -> Demand:
        quantities = {
            "CPU": options.get("num_cpus", default_cpus),
            "GPU": options.get("num_gpus", 0),
            "memory": options.get("memory", 0),
            **options.get("resources", {}),
        }
        shape, nodes, strategy = to_shape(quantities), self.all, options.get("scheduling_strategy")
        if isinstance(strategy, NodeAffinitySchedulingStrategy):
            named = [node for node in nodes if node.id == strategy.node_id and self._fits(shape, node.total)]
            if named or not strategy.soft:
                return Demand(shape, named, is_pinned=True)
        if not self.is_plentiful:
            hard: Selector = strategy.hard if isinstance(strategy, NodeLabelSchedulingStrategy) else ()
            for choice in (options, *options.get("fallback_strategy", ())):
                selector = hard + labels.selector("label_selector", choice.get("label_selector", {}))
                if nodes := [node for node in self.all if matches(selector, node.labels)]:
                    break
        return Demand(shape, nodes)

    def find_room(self, demand: Demand) -> Node | None:
        for node in demand.nodes:
            if self._fits(demand.shape, node.free):
                return node
        return None

    def _fits(self, shape: Shape, amounts: Amounts) -> bool:
        return self.is_plentiful or fits(shape, amounts)

    def resources(self, *, only_free: bool) -> dict[str, float]:
        total: Counter[str] = Counter()
        for node in self.all:
            total.update(+Counter(node.free if only_free and not self.is_plentiful else node.total))
        return to_quantities(dict(total))

    def describe(self) -> list[dict[str, Any]]:
        return [
            {
                "NodeID": node.id,
                "Alive": True,
                "alive": True,
                "NodeManagerAddress": "127.0.0.1",
                "NodeManagerHostname": "localhost",
                "NodeName": "127.0.0.1",
                "Labels": dict(node.labels),
                "Resources": to_quantities(node.total),
            }
            for node in self.all
        ]
