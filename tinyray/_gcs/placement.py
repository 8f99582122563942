"""Which node work should go to. The GCS only advises: the raylet that is asked decides."""

from __future__ import annotations

from collections.abc import Callable

import trio

from tinyray._gcs.groups import Groups
from tinyray._gcs.nodes import Node, Nodes
from tinyray._gcs.packing import take
from tinyray._model.members import NodeRef
from tinyray._model.resources import NODE_ID_LABEL, Amounts, Demand, fits, matches, to_quantities
from tinyray._wire import messages as m
from tinyray._wire.rpc import Handlers

_PAUSE_SECONDS_PER_WATCHER = 0.0001
_FEW_WATCHERS = 20


class Placer:
    def __init__(self, nodes: Nodes, groups: Groups, warn: Callable[[str, str], None]) -> None:
        self._nodes = nodes
        self._groups = groups
        self._warn = warn
        self._turn = 0
        self._last_turns: dict[str, int] = {}
        self._room_watchers = 0
        self._lines: dict[m.AwaitBetterNode, trio.StrictFIFOLock] = {}

    def handlers(self) -> Handlers:
        return {
            m.ChooseNode: lambda request: self.choose(request.demand, request.near),
            m.AwaitBetterNode: self._await_better_node,
        }

    async def choose(self, demand: Demand, near: str | None) -> m.Placement | m.Unschedulable:
        """With no `near`, nodes take turns."""
        if demand.affinity and (answer := self._follow_affinity(demand)):
            return answer
        await self._nodes.changes.until(self._nodes.alive)
        while (nodes := await self._able(demand)) == [] and demand.group:
            await self._groups.living[demand.group.id].changes.next()
        if nodes is None:
            return m.Unschedulable("", "group_removed")
        if not nodes and _names_nodes(demand):
            return m.Unschedulable(f"no live node that can hold it has the labels {_labels_of(demand)}")
        nodes = nodes or self._nodes.alive()  # it waits there, and counts as demand
        nodes = [node for node in nodes if self._has_room(node, demand)] or nodes
        nodes = [node for node in nodes if matches(demand.preferred, node.info.labels)] or nodes
        chosen = next((node for node in nodes if node.info.ref.id == near and not demand.spread), None)
        if chosen is None:
            nodes = [node for node in nodes if "CPU" in node.info.resources] or nodes
            chosen = min(nodes, key=lambda node: self._last_turns.get(node.info.ref.id, 0))
            self._turn = self._last_turns[chosen.info.ref.id] = self._turn + 1
        return m.Placement(self._count_as_taken(chosen, demand), pinned=False)

    def _follow_affinity(self, demand: Demand) -> m.Placement | m.Unschedulable | None:
        affinity = demand.affinity
        assert affinity is not None
        node = self._nodes.all.get(affinity.node_id)
        if node is None or not node.alive:
            fault = "dead" if node else "unknown"
        elif not fits(demand.shape, node.info.resources):
            fault = "too small for it"
        elif not demand.allows(node.info.labels):
            fault = "without the labels that it needs"
        elif affinity.waits or self._has_room(node, demand):
            return m.Placement(node.info.ref, pinned=affinity.waits or not affinity.soft)
        else:
            fault = "busy"
        return (
            None
            if affinity.soft
            else m.Unschedulable(f"it is pinned to node {affinity.node_id}, which is {fault}")
        )

    async def _able(self, demand: Demand) -> list[Node] | None:
        """The nodes that could hold it if they were idle. None if its placement group is gone."""
        if demand.group:
            view = await self._groups.view(demand.group.id)
            if view is None or view.state == "REMOVED":
                return None
            hosts = {
                node
                for index, (node, bundle) in enumerate(zip(view.nodes, view.spec.bundles, strict=True))
                if demand.group.allows(index) and fits(demand.shape, dict(bundle.shape))
            }
            nodes = [node for node in self._nodes.alive() if node.info.ref.id in hosts]
        else:
            nodes = [node for node in self._nodes.alive() if fits(demand.shape, node.info.resources)]
        for selector in demand.selectors:
            if matching := [node for node in nodes if matches(selector, node.info.labels)]:
                return matching
        return [] if demand.selectors else nodes

    async def _await_better_node(self, request: m.AwaitBetterNode) -> NodeRef:
        """Equal requests stand in line, so that only the first of them looks at each change."""
        line = self._lines.setdefault(request, trio.StrictFIFOLock())
        try:
            async with line:
                return await self._find_better_node(request)
        finally:
            if not line.locked():
                self._lines.pop(request, None)

    async def _find_better_node(self, request: m.AwaitBetterNode) -> NodeRef:
        demand = request.demand
        while True:
            able = await self._able(demand) or []
            others = [node for node in able if node.info.ref.id != request.node_id]
            roomy = [node for node in others if self._has_room(node, demand)]
            if roomy or (others and len(others) == len(able)):
                return self._count_as_taken(
                    max(roomy or others, key=lambda node: node.load.available.get("CPU", 0)), demand
                )
            if not able and not demand.group:
                self._warn(request.job_id, self._explain(demand))
            if others:
                await self._await_room()
            elif group := demand.group and self._groups.living.get(demand.group.id):
                await group.changes.next()
            else:
                await self._nodes.membership.next()

    async def _await_room(self) -> None:
        """A crowd looks less often, so that its share of the GCS's time is bounded."""
        self._room_watchers += 1
        try:
            await self._nodes.changes.next()
            if self._room_watchers > _FEW_WATCHERS:
                await trio.sleep(self._room_watchers * _PAUSE_SECONDS_PER_WATCHER)
        finally:
            self._room_watchers -= 1

    def _rooms(self, node: Node, demand: Demand) -> dict[int, Amounts]:
        """What is free where it may run: in each such bundle by its index, or else on the node."""
        load, slot = node.load, demand.group
        if slot is None:
            return {-1: load.available}
        if load.is_draining or slot.id not in self._groups.living:
            return {}
        view = self._groups.living[slot.id].view
        in_use = {index: free for group_id, index, free in load.bundles if group_id == slot.id}
        return {
            index: in_use.get(index, dict(bundle.shape))
            for index, bundle in enumerate(view.spec.bundles)
            if slot.allows(index) and view.nodes[index] == node.info.ref.id
        }

    def _has_room(self, node: Node, demand: Demand) -> bool:
        return any(fits(demand.shape, free) for free in self._rooms(node, demand).values())

    def _count_as_taken(self, node: Node, demand: Demand) -> NodeRef:
        """Until the node's next report, so that a crowd is not sent to one gap."""
        for index, free in self._rooms(node, demand).items():
            if fits(demand.shape, free):
                take(left := dict(free), demand.shape)
                if demand.group:
                    others = (entry for entry in node.load.bundles if entry[:2] != (demand.group.id, index))
                    node.load = node.load.replace(bundles=(*others, (demand.group.id, index, left)))
                else:
                    node.load = node.load.replace(available=left)
                break
        return node.info.ref

    def _explain(self, demand: Demand) -> str:
        totals = [node.info.resources for node in self._nodes.alive()]
        lacking = [
            name for name, amount in demand.shape if not any(fits(((name, amount),), t) for t in totals)
        ]
        cause = f"enough {', '.join(lacking)}" if lacking else "all of that at once"
        if demand.selectors and not lacking:
            cause = f"that and the labels {_labels_of(demand)}"
        return f"work that needs {to_quantities(demand.shape)} stays pending: no node has {cause}"


def _names_nodes(demand: Demand) -> bool:
    """No node that joins later can have one of those ids."""
    return bool(demand.selectors) and all(
        any(test.key == NODE_ID_LABEL and test.values and not test.negated for test in selector)
        for selector in demand.selectors
    )


def _labels_of(demand: Demand) -> str:
    return " or ".join(f"{{{', '.join(map(str, selector))}}}" for selector in demand.selectors)
