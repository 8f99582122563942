"""Which node work should go to. The GCS only advises: the raylet that is asked decides."""

from __future__ import annotations

from collections.abc import Callable

from tinyray._gcs.nodes import Node, Nodes
from tinyray._model.members import NodeRef
from tinyray._model.resources import Demand, fits, to_quantities
from tinyray._wire import messages as m
from tinyray._wire.rpc import Handlers


class Placer:
    def __init__(self, nodes: Nodes, warn: Callable[[str, str], None]) -> None:
        self._nodes = nodes
        self._warn = warn
        self._turn = 0

    def handlers(self) -> Handlers:
        return {
            m.ChooseNode: lambda request: self.choose(request.demand, request.near),
            m.AwaitBetterNode: self._await_better_node,
        }

    async def choose(self, demand: Demand, near: str | None) -> m.Placement | m.Unschedulable:
        """With no `near`, nodes take turns."""
        if affinity := demand.affinity:
            node = self._nodes.all.get(affinity.node_id)
            if node and node.alive and _can_hold(node, demand):
                return m.Placement(node.info.ref, pinned=True)
            if not affinity.soft:
                fault = "unknown" if node is None else "too small for it" if node.alive else "dead"
                return m.Unschedulable(f"it is pinned to node {affinity.node_id}, which is {fault}")
        await self._nodes.changes.until(self._nodes.alive)
        nodes = self._nodes.alive()
        nodes = [node for node in nodes if _can_hold(node, demand)] or nodes
        nodes = [node for node in nodes if _has_room(node, demand)] or nodes
        chosen = next((node for node in nodes if node.info.ref.id == near), None)
        if chosen is None:
            nodes = [node for node in nodes if "CPU" in node.info.resources] or nodes
            self._turn += 1
            chosen = nodes[self._turn % len(nodes)]
        return m.Placement(_book(chosen, demand), pinned=False)

    async def _await_better_node(self, request: m.AwaitBetterNode) -> NodeRef:
        demand = request.demand
        while True:
            able = [node for node in self._nodes.alive() if _can_hold(node, demand)]
            others = [node for node in able if node.info.ref.id != request.node_id]
            roomy = [node for node in others if _has_room(node, demand)]
            if roomy or (others and len(others) == len(able)):
                return _book(max(roomy or others, key=lambda node: node.load.available.get("CPU", 0)), demand)
            if not able:
                self._warn(request.job_id, self._explain(demand))
            await self._nodes.changes.next()

    def _explain(self, demand: Demand) -> str:
        totals = [node.info.resources for node in self._nodes.alive()]
        lacking = [
            name for name, amount in demand.shape if not any(fits(((name, amount),), t) for t in totals)
        ]
        cause = f"enough {', '.join(lacking)}" if lacking else "all of that at once"
        return f"work that needs {to_quantities(demand.shape)} stays pending: no node has {cause}"


def _can_hold(node: Node, demand: Demand) -> bool:
    return fits(demand.shape, node.info.resources)


def _has_room(node: Node, demand: Demand) -> bool:
    return fits(demand.shape, node.load.available)


def _book(node: Node, demand: Demand) -> NodeRef:
    """Count the room as taken until the node's next report, so that a crowd is not sent to one gap."""
    available = dict(node.load.available)
    for name, amount in demand.shape:
        available[name] = available.get(name, 0) - amount
    node.load = node.load.replace(available=available)
    return node.info.ref
