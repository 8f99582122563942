"""Which node work should go to. The GCS only advises: the raylet that is asked decides."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import trio

from tinyray._gcs.groups import Groups
from tinyray._gcs.nodes import Node, Nodes
from tinyray._gcs.packing import take
from tinyray._model.members import NodeRef
from tinyray._model.resources import NODE_ID_LABEL, Amounts, Demand, fits, matches, to_quantities
from tinyray._model.waiting import Queue, WaitingQueues
from tinyray._wire import messages as m
from tinyray._wire.loop import Loop
from tinyray._wire.rpc import Handlers


class _Shortage(NamedTuple):
    nodes: tuple[Node, ...]
    name: str

    def free(self) -> int:
        return max((node.load.available.get(self.name, 0) for node in self.nodes), default=0)


@dataclass(eq=False)
class _Waiter:
    request: m.AwaitBetterNode
    arrival: int
    node: NodeRef | None = None
    answered: trio.Event = field(default_factory=trio.Event)


class Placer:
    def __init__(self, loop: Loop, nodes: Nodes, groups: Groups, warn: Callable[[str, str], None]) -> None:
        self._nodes = nodes
        self._groups = groups
        self._warn = warn
        self._turn = 0
        self._last_turns: dict[str, int] = {}
        self._waiters: WaitingQueues[_Waiter] = WaitingQueues(lambda waiter: (waiter.arrival,))
        self._arrivals = itertools.count()
        loop.spawn(self._keep_moving)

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
        while demand.group:
            await self._groups.view(demand.group.id)  # no work goes to a bundle whose place is not stored
            if self._able(demand) != []:
                break
            await self._groups.living[demand.group.id].changes.next()
        nodes = self._able(demand)
        if nodes is None:
            return m.Unschedulable("", "group_removed")
        if not nodes and _names_nodes(demand):
            return m.Unschedulable(f"no live node that can hold it has the labels {_labels_of(demand)}")
        nodes = nodes or self._nodes.alive()  # if none can hold it, it waits on any and counts as demand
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

    def _able(self, demand: Demand) -> list[Node] | None:
        """The nodes that could hold it if they were idle. None if its placement group is gone."""
        if demand.group:
            group = self._groups.living.get(demand.group.id)
            if group is None or (view := group.view).state == "REMOVED":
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
        waiter = _Waiter(request, next(self._arrivals))
        if obstacle := self._try_move(waiter):
            self._waiters.add(waiter, *obstacle)
        try:
            await waiter.answered.wait()
        finally:
            self._waiters.discard(waiter)
        if group := request.demand.group:
            await self._groups.view(group.id)  # no work goes to a bundle whose place is not stored
        assert waiter.node is not None
        return waiter.node

    async def _keep_moving(self) -> None:
        members: list[Node] = []
        while True:
            await self._nodes.changes.next()
            earlier, members = members, self._nodes.alive()
            self._move_waiters(has_other_nodes=members != earlier)

    def _move_waiters(self, *, has_other_nodes: bool) -> None:
        stuck: dict[_Waiter, tuple[Hashable, int]] = {}
        met: set[Hashable] = set()

        def may_move(queue: Queue[_Waiter]) -> bool:
            if isinstance(queue.obstacle, _Shortage):
                return has_other_nodes or queue.obstacle.free() >= queue.least
            return has_other_nodes or queue.obstacle not in met

        for waiter in self._waiters.take_while(may_move):
            if obstacle := self._try_move(waiter):
                stuck[waiter] = obstacle
                met.add(obstacle[0])
        for waiter, obstacle in stuck.items():
            self._waiters.add(waiter, *obstacle)

    def _try_move(self, waiter: _Waiter) -> tuple[Hashable, int] | None:
        """Give it a node, or return what it has to queue for and the amount that it needs of that."""
        request, demand = waiter.request, waiter.request.demand
        able = self._able(demand) or []
        others = [node for node in able if node.info.ref.id != request.node_id]
        roomy = [node for node in others if self._has_room(node, demand)]
        if roomy or (others and len(others) == len(able)):
            best = max(roomy or others, key=lambda node: node.load.available.get("CPU", 0))
            waiter.node = self._count_as_taken(best, demand)
            waiter.answered.set()
            return None
        if demand.group:
            return request, 0
        if not able:
            self._warn(request.job_id, self._explain(demand))
        if not others:
            return _Shortage((), ""), 1  # only a new node can help
        needs = ((_Shortage(tuple(others), name), amount) for name, amount in demand.shape)
        return next((need for need in needs if need[0].free() < need[1]), (request, 0))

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
        """Until the node's next report, so that many requests are not sent to the room for one."""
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
    """Whether it asks for nodes by id. Then no node that joins later can suit it."""
    return bool(demand.selectors) and all(
        any(test.key == NODE_ID_LABEL and test.values and not test.negated for test in selector)
        for selector in demand.selectors
    )


def _labels_of(demand: Demand) -> str:
    return " or ".join(f"{{{', '.join(map(str, selector))}}}" for selector in demand.selectors)
