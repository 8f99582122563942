"""Chooses nodes for the placement groups that wait, oldest first. It does no I/O.

Groups that ask for the same stand in one line, and a line that found no room is tried again only when some
node has more. So a new group costs the same however many are waiting.
"""

from __future__ import annotations

import heapq
import itertools
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from tinyray._gcs.packing import Room, pack, take
from tinyray._model.groups import GroupView
from tinyray._model.resources import fits

Plan = tuple[str, ...]  # a node's id for each bundle


@dataclass(eq=False)
class _Line:
    kind: object
    groups: OrderedDict[str, tuple[int, GroupView]] = field(default_factory=OrderedDict)  # with their turns

    @property
    def first(self) -> tuple[int, GroupView]:
        return next(iter(self.groups.values()))


class Planner:
    def __init__(self) -> None:
        self._lines: dict[object, _Line] = {}
        self._places: dict[str, _Line] = {}
        self._untried: dict[_Line, None] = {}
        self._infeasible: dict[_Line, None] = {}  # no nodes could hold these even if they were idle
        self._turns = itertools.count()
        self._rooms: Mapping[str, Room] = {}  # what the last round left

    @property
    def has_groups(self) -> bool:
        return bool(self._lines)

    @property
    def waits_for_room(self) -> bool:
        return len(self._lines) > len(self._infeasible)

    def add(self, view: GroupView) -> bool:
        """Return False if it is known that no nodes can hold it."""
        spec = view.spec
        kind = (spec.bundles, spec.strategy, spec.common_label, view.nodes)
        if (line := self._lines.get(kind)) is None:
            line = self._lines[kind] = _Line(kind)
            self._untried[line] = None
        line.groups[spec.id] = next(self._turns), view
        self._places[spec.id] = line
        return line not in self._infeasible

    def discard(self, group_id: str) -> None:
        if line := self._places.pop(group_id, None):
            del line.groups[group_id]
            if not line.groups:
                del self._lines[line.kind]
                self._untried.pop(line, None)
                self._infeasible.pop(line, None)

    def plan(self, rooms: Mapping[str, Room], whole: Mapping[str, Room]) -> Iterator[tuple[str, Plan | bool]]:
        """Yield each group that leaves with a plan, or that stays with news of whether it is feasible.

        What the plans take is taken from `rooms`. `whole` is what the same nodes have when they are idle.
        """
        if rooms.keys() != self._rooms.keys():
            self._untried = dict.fromkeys(self._lines.values())
        elif not all(fits(tuple(room.free.items()), self._rooms[n].free) for n, room in rooms.items()):
            self._untried |= {line: None for line in self._lines.values() if line not in self._infeasible}
        heads = sorted((line.first[0], line) for line in self._untried)
        self._untried, self._rooms = {}, rooms
        while heads:
            _, line = heapq.heappop(heads)
            _, view = line.first
            plan = pack(view.spec, view.nodes, rooms)
            is_feasible = bool(plan or pack(view.spec, ("",) * len(view.nodes), whole))
            if is_feasible == (line in self._infeasible):
                if is_feasible:
                    del self._infeasible[line]
                else:
                    self._infeasible[line] = None
                yield from ((group_id, is_feasible) for group_id in line.groups)
            if plan:
                take_planned(rooms, view, plan)
                self.discard(view.spec.id)
                if line.groups:
                    heapq.heappush(heads, (line.first[0], line))
                yield view.spec.id, plan


def take_planned(rooms: Mapping[str, Room], view: GroupView, plan: Plan) -> None:
    for bundle, node, old in zip(view.spec.bundles, plan, view.nodes, strict=True):
        if node in rooms and not old:
            take(rooms[node].free, bundle.shape)
