"""Chooses nodes for the placement groups that wait, oldest first. It does no I/O."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from tinyray._gcs.packing import Room, pack, take, total
from tinyray._model.groups import GroupView
from tinyray._model.resources import fits
from tinyray._model.waiting import Queue, WaitingQueues

Plan = tuple[str, ...]  # a node's id for each bundle
Rooms = Mapping[str, Room]

_INFEASIBLE = "infeasible"  # no nodes could hold it even if they were idle


class _Shortage(NamedTuple):
    name: str
    is_on_one_node: bool

    def free(self, rooms: Rooms) -> int:
        amounts = [max(0, room.free.get(self.name, 0)) for room in rooms.values()]
        return max(amounts, default=0) if self.is_on_one_node else sum(amounts)


class Planner:
    def __init__(self) -> None:
        self.waiting: dict[str, tuple[int, GroupView]] = {}  # each with its number in order of arrival
        self._queues: WaitingQueues[str] = WaitingQueues(lambda group_id: self.waiting[group_id][:1])
        self._rooms: Rooms = {}  # what the last round left

    @property
    def waits_for_room(self) -> bool:
        return any(queue.obstacle != _INFEASIBLE for queue in self._queues.queues.values())

    def add(self, view: GroupView, arrival: int) -> None:
        self.discard(view.spec.id)
        self.waiting[view.spec.id] = arrival, view
        self._queues.add(view.spec.id)

    def discard(self, group_id: str) -> None:
        self._queues.discard(group_id)
        self.waiting.pop(group_id, None)

    def plan(self, rooms: Rooms, whole: Rooms) -> dict[str, Plan | bool]:
        """For each group that was tried: its plan, or if it has to wait on, whether it is feasible.

        What the plans take is taken from `rooms`. `whole` is what the same nodes have when they are idle.
        """
        earlier, self._rooms = self._rooms, rooms
        has_other_nodes = rooms.keys() != earlier.keys()
        has_more = has_other_nodes or not all(
            fits(tuple(rooms[n].free.items()), earlier[n].free) for n in rooms
        )
        outcomes: dict[str, Plan | bool] = {}
        stuck: dict[str, tuple[Hashable, int]] = {}
        met: set[Hashable] = set()

        def may_move(queue: Queue[str]) -> bool:
            if queue.obstacle is None or has_other_nodes:
                return True
            if isinstance(queue.obstacle, _Shortage):
                return queue.obstacle.free(rooms) >= queue.least
            return has_more and queue.obstacle != _INFEASIBLE and queue.obstacle not in met

        for group_id in self._queues.take_while(may_move):
            _, view = self.waiting[group_id]
            if plan := pack(view.spec, view.nodes, rooms):
                take_planned(rooms, view, plan)
                del self.waiting[group_id]
                outcomes[group_id] = plan
            else:
                outcomes[group_id] = pack(view.spec, ("",) * len(view.nodes), whole) is not None
                stuck[group_id] = _obstacle(view, rooms) if outcomes[group_id] else (_INFEASIBLE, 0)
                met.add(stuck[group_id][0])
        for group_id, (obstacle, amount) in stuck.items():
            self._queues.add(group_id, obstacle, amount)
        return outcomes


def _obstacle(view: GroupView, rooms: Rooms) -> tuple[Hashable, int]:
    """If no one resource is to blame, it queues with the groups that ask for just the same."""
    spec = view.spec
    missing = [bundle for bundle, node in zip(spec.bundles, view.nodes, strict=True) if not node]
    needs = [(_Shortage(name, spec.strategy == "STRICT_PACK"), amount) for name, amount in total(missing)]
    needs += [(_Shortage(name, True), amount) for bundle in missing for name, amount in bundle.shape]
    lacking = (need for need in needs if need[0].free(rooms) < need[1])
    return next(lacking, ((spec.bundles, spec.strategy, spec.common_label, view.nodes), 0))


def take_planned(rooms: Rooms, view: GroupView, plan: Plan) -> None:
    for bundle, node, old in zip(view.spec.bundles, plan, view.nodes, strict=True):
        if node in rooms and not old:
            take(rooms[node].free, bundle.shape)
