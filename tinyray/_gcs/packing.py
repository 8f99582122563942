"""Finds a node for each bundle of a placement group. It does no I/O."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tinyray._model.groups import Bundle, GroupSpec
from tinyray._model.resources import Amounts, Shape, fits, matches

_MAX_BACKTRACKS = 1000  # packing is hard in general, and the GCS has other things to do


class Room(NamedTuple):
    labels: Mapping[str, str]
    free: Amounts


def pack(spec: GroupSpec, placed: Sequence[str], rooms: Mapping[str, Room]) -> tuple[str, ...] | None:
    """Fill the gaps in `placed`, or return None if that cannot be done."""
    if (key := spec.common_label) is None:
        return _pack(spec, placed, rooms)
    domains: dict[str, dict[str, Room]] = {}
    for node, room in rooms.items():
        if key in room.labels:
            domains.setdefault(room.labels[key], {})[node] = room
    usable = (domain for domain in domains.values() if all(node in domain for node in placed if node))
    return next(filter(None, (_pack(spec, placed, domain) for domain in usable)), None)


def total(bundles: Sequence[Bundle]) -> Shape:
    amounts: Counter[str] = Counter()
    for bundle in bundles:
        amounts.update(dict(bundle.shape))
    return tuple(sorted(amounts.items()))


def take(amounts: Amounts, shape: Shape, times: int = 1) -> None:
    for name, amount in shape:
        amounts[name] = amounts.get(name, 0) - times * amount


def _pack(spec: GroupSpec, placed: Sequence[str], rooms: Mapping[str, Room]) -> tuple[str, ...] | None:
    if spec.strategy in ("PACK", "STRICT_PACK") and not any(placed):
        whole = Bundle(total(spec.bundles), sum((bundle.selector for bundle in spec.bundles), ()))
        if able := _able(whole, rooms):
            best = max(able, key=lambda node: (node == spec.preferred_node, _slack(whole, rooms[node])))
            return (best,) * len(placed)
    return None if spec.strategy == "STRICT_PACK" else _search(spec, list(placed), rooms)


def _search(spec: GroupSpec, nodes: list[str], rooms: Mapping[str, Room]) -> tuple[str, ...] | None:
    """Depth first, starting with the bundles that have the fewest nodes to choose from."""
    rooms = {node: Room(room.labels, dict(room.free)) for node, room in rooms.items()}
    counts = Counter(nodes)
    gaps = [index for index, node in enumerate(nodes) if not node]
    gaps.sort(key=lambda i: (len(_able(spec.bundles[i], rooms)), -sum(dict(spec.bundles[i].shape).values())))
    closeness = 1 if spec.strategy == "PACK" else -1

    def candidates(bundle: Bundle) -> list[str]:
        able = [node for node in _able(bundle, rooms) if spec.strategy != "STRICT_SPREAD" or not counts[node]]
        return sorted(able, key=lambda n: (closeness * counts[n], _slack(bundle, rooms[n])))

    untried: list[list[str]] = []  # for each gap that is filled, the best last
    backtracks = 0
    while len(untried) < len(gaps):
        untried.append(candidates(spec.bundles[gaps[len(untried)]]))
        while not untried[-1]:
            untried.pop()
            backtracks += 1
            if not untried or backtracks > _MAX_BACKTRACKS:
                return None
            index = gaps[len(untried) - 1]
            counts[nodes[index]] -= 1
            take(rooms[nodes[index]].free, spec.bundles[index].shape, -1)
        index = gaps[len(untried) - 1]
        nodes[index] = untried[-1].pop()
        counts[nodes[index]] += 1
        take(rooms[nodes[index]].free, spec.bundles[index].shape)
    return tuple(nodes)


def _able(bundle: Bundle, rooms: Mapping[str, Room]) -> list[str]:
    return [
        n
        for n, room in rooms.items()
        if fits(bundle.shape, room.free) and matches(bundle.selector, room.labels)
    ]


def _slack(bundle: Bundle, room: Room) -> float:
    return sum(1 - amount / room.free[name] for name, amount in bundle.shape)
