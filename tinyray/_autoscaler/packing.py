"""Which nodes to add for the work that waits. It does no I/O."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tinyray._autoscaler.provider import NodeType
from tinyray._model.groups import GroupView
from tinyray._model.members import NodeView
from tinyray._model.resources import Amounts, Shape, to_amounts

_ONE_EACH = "\0"  # starts the name of a made-up resource, of which every node has one


class Needs(NamedTuple):
    launches: Counter[str]  # by type
    used: list[str]  # the keys of the rooms that the work was counted into


def waiting_work(nodes: Iterable[NodeView], groups: Iterable[GroupView]) -> Counter[Shape]:
    waiting: Counter[Shape] = Counter()
    for node in nodes:
        waiting.update(dict(node.load.waiting) if node.alive else {})
    for group in groups:
        if group.state in ("PENDING", "RESCHEDULING"):
            spec = group.spec
            shapes = [
                bundle.shape for bundle, node in zip(spec.bundles, group.nodes, strict=True) if not node
            ]
            if spec.strategy == "STRICT_PACK":
                total = sum((Counter(dict(shape)) for shape in shapes), Counter[str]())
                shapes = [tuple(sorted(total.items()))]
            elif spec.strategy == "STRICT_SPREAD":
                shapes = [((_ONE_EACH + spec.id, 1), *shape) for shape in shapes]
            waiting.update(shapes)
    return waiting


def plan_nodes(
    waiting: Mapping[Shape, int],
    rooms: Mapping[str, Amounts],
    counts: Counter[str],
    types: Iterable[NodeType],
) -> Needs:
    """`rooms` is what is free on each node that runs or is starting, and `counts` has the nodes by type."""
    types = list(types)
    needs = Needs(+Counter({kind.name: kind.min_nodes - counts[kind.name] for kind in types}), [])
    # The largest first, so that small work fills the gaps. Work that needs nothing never needs a node.
    left = {shape: waiting[shape] for shape in sorted(waiting, key=_size, reverse=True) if shape}
    for key, room in rooms.items():
        if _fill(room, left):
            needs.used.append(key)
    for kind in types:
        for _ in range(needs.launches[kind.name]):
            _fill(to_amounts(kind.resources), left)
    for shape in left:
        for kind in sorted(types, key=lambda kind: _waste(kind, shape)):
            room = to_amounts(kind.resources)
            while (
                left[shape] and _times(shape, room) and (counts + needs.launches)[kind.name] < kind.max_nodes
            ):
                needs.launches[kind.name] += 1
                _fill(room, left, first=shape)
    return needs


def _fill(room: Amounts, left: dict[Shape, int], first: Shape | None = None) -> bool:
    """Take from `left` what fits, and say whether anything did."""
    free = dict(room)
    for shape in [first, *left] if first else left:
        count = min(left[shape], _times(shape, free))
        left[shape] -= count
        for name, amount in shape if count else ():
            free[name] = free.get(name, 1) - count * amount
    return free != room


def _times(shape: Shape, free: Amounts) -> int:
    return max(0, min(free.get(name, name.startswith(_ONE_EACH)) // amount for name, amount in shape))


def _size(shape: Shape) -> tuple[int, int, Shape]:
    return len(shape), sum(amount for name, amount in shape if name != "memory"), shape


def _waste(kind: NodeType, shape: Shape) -> tuple[int, float, float]:
    """The best type has no GPU or other resource that would lie unused, and is otherwise the smallest."""
    unused = kind.resources.keys() - dict(shape).keys() - {"CPU", "memory"}
    return len(unused), kind.resources.get("GPU", 0), kind.resources.get("CPU", 0)
