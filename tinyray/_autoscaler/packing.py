"""Which nodes to add for the work that waits. It does no I/O."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tinyray._autoscaler.provider import NodeType
from tinyray._model.groups import GroupView
from tinyray._model.members import NodeView
from tinyray._model.resources import Amounts, LabelTest, Selector, Shape, fits, matches, to_amounts


class Work(NamedTuple):
    shape: Shape
    selector: Selector = ()
    apart: str = ""  # the id of a group whose bundles each need a node of their own


class Room(NamedTuple):
    free: Amounts
    labels: Mapping[str, str]

    @classmethod
    def of_new(cls, kind: NodeType) -> Room:
        return cls(to_amounts(kind.resources), kind.labels)

    def holds(self, work: Work) -> bool:
        return fits(work.shape, self.free) and matches(work.selector, self.labels)


class Needs(NamedTuple):
    launches: Counter[str]  # by type
    used: list[str]  # the keys of the rooms that the work was counted into


def waiting_work(
    nodes: Iterable[NodeView], groups: Iterable[GroupView], types: Iterable[NodeType]
) -> Counter[Work]:
    alive = [node for node in nodes if node.alive]
    possible = [Room(node.info.resources, node.info.labels) for node in alive]
    possible += [Room.of_new(kind) for kind in types if kind.max_nodes]
    waiting: Counter[Work] = Counter()
    for node in alive:
        for shape, selectors, count in node.load.waiting:
            # As the GCS will, once the node is there: the first selector that a large enough node matches.
            choices = (Work(shape, selector) for selector in selectors or [()])
            if work := next((work for work in choices if any(room.holds(work) for room in possible)), None):
                waiting[work] += count
    for group in groups:
        if group.state in ("PENDING", "RESCHEDULING"):
            waiting.update(_unplaced(group))
    return waiting


def _unplaced(group: GroupView) -> list[Work]:
    spec = group.spec
    bundles = [bundle for bundle, node in zip(spec.bundles, group.nodes, strict=True) if not node]
    common = (LabelTest(spec.common_label, ()),) if spec.common_label else ()
    if spec.strategy == "STRICT_PACK":
        total = sum((Counter(dict(bundle.shape)) for bundle in bundles), Counter[str]())
        return [Work(tuple(sorted(total.items())), sum((bundle.selector for bundle in bundles), common))]
    apart = spec.id if spec.strategy == "STRICT_SPREAD" else ""
    return [Work(bundle.shape, bundle.selector + common, apart) for bundle in bundles]


def plan_nodes(
    waiting: Mapping[Work, int], rooms: Mapping[str, Room], counts: Counter[str], types: Iterable[NodeType]
) -> Needs:
    """`rooms` is what is free on each node that runs or is starting, and `counts` has the nodes by type."""
    types = list(types)
    needs = Needs(+Counter({kind.name: kind.min_nodes - counts[kind.name] for kind in types}), [])
    # The hardest first, so that small work fills the gaps. Work that asks for nothing never needs a node.
    left = {work: waiting[work] for work in sorted(waiting, key=_difficulty, reverse=True) if any(work)}
    for key, room in rooms.items():
        if _fill(room, left):
            needs.used.append(key)
    for kind in types:
        for _ in range(needs.launches[kind.name]):
            _fill(Room.of_new(kind), left)
    for work in left:
        for kind in sorted(types, key=lambda kind: _waste(kind, work.shape)):
            room = Room.of_new(kind)
            while left[work] and room.holds(work) and (counts + needs.launches)[kind.name] < kind.max_nodes:
                needs.launches[kind.name] += 1
                _fill(room, left, first=work)
    return needs


def _fill(room: Room, left: dict[Work, int], first: Work | None = None) -> bool:
    """Take from `left` what fits, and say whether anything did."""
    room = Room(dict(room.free), room.labels)
    taken: list[Work] = []
    for work in [first, *left] if first else left:
        has_sibling = work.apart and any(other.apart == work.apart for other in taken)
        if left[work] and room.holds(work) and not has_sibling:
            most = 1 if work.apart else left[work]
            count = min([most, *(room.free[name] // amount for name, amount in work.shape)])
            left[work] -= count
            for name, amount in work.shape:
                room.free[name] -= count * amount
            taken.append(work)
    return bool(taken)


def _difficulty(work: Work) -> tuple[bool, int, int, Shape]:
    size = sum(amount for name, amount in work.shape if name != "memory")
    return bool(work.selector), len(work.shape) + bool(work.apart), size, work.shape


def _waste(kind: NodeType, shape: Shape) -> tuple[int, float, float]:
    """The best type has no GPU or other resource that would lie unused, and is otherwise the smallest."""
    unused = kind.resources.keys() - dict(shape).keys() - {"CPU", "memory"}
    return len(unused), kind.resources.get("GPU", 0), kind.resources.get("CPU", 0)
