"""Finds what a circle of refs between owners keeps alive. Counting cannot free that, so it is no leak."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator

from tinyray._core_worker.lineage_entry import LineageEntry
from tinyray._core_worker.ref import Ref
from tinyray._model.ids import OBJECT_ID_BYTES
from tinyray._simulator.core import SimulatedCore


def held_by_circles(cores: Iterable[SimulatedCore]) -> set[bytes]:
    """The ids of the objects and actors in such circles, and of all that those hold."""
    holds: defaultdict[bytes, set[bytes]] = defaultdict(set)
    owners: dict[bytes, str] = {}
    for core in cores:
        unvisited = [ref for tracker in core.references.live.values() if (ref := tracker())]
        seen = set(unvisited)
        while unvisited:
            ref = unvisited.pop()
            # The collector frees a circle within one owner, but not one through an actor's arguments.
            owners[ref._id] = ref._owner.id if len(ref._id) == OBJECT_ID_BYTES else ref.hex()
            held = set(_held_by(ref, core))
            holds[ref._id].update(other._id for other in held)
            unvisited += held - seen
            seen |= held
    reach = {id_: _reachable(id_, holds) for id_ in owners}
    in_circles = (
        id_
        for id_ in owners
        if any(id_ in reach[other] and owners[other] != owners[id_] for other in reach[id_])
    )
    return {held_id for id_ in in_circles for held_id in reach[id_]}


def _held_by(ref: Ref, core: SimulatedCore) -> Iterator[Ref]:
    """The refs in its value, and those that it would take to rebuild it or to restart it."""
    yield from ref._nested
    if ref._tracker and ref._tracker.lineage:
        yield from _pinned_by(ref._tracker.lineage[0])
    if constructor := core.actors.constructors_served.get(ref.hex()):
        _, dependencies, pins = constructor
        yield from (dependency for _, dependency in dependencies)
        yield from [pins] if pins else []


def _pinned_by(entry: LineageEntry) -> Iterator[Ref]:
    for find in (*entry.pins, *(source.find for _, source in entry.sources)):
        if not isinstance(find, weakref.ref) and (ref := find()):
            yield ref
    for _, source in entry.sources:
        yield from _pinned_by(source.origin[0]) if source.origin else ()


def _reachable(start: bytes, holds: dict[bytes, set[bytes]]) -> set[bytes]:
    found: set[bytes] = set()
    unvisited = [start]
    while unvisited:
        new = holds[unvisited.pop()] - found
        found |= new
        unvisited += new
    return found
