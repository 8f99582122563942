"""What it takes to run a finished task again.

An entry holds the entries of its arguments and not their values, so those are freed as usual. An argument
that cannot be rebuilt, such as a `put` object, has to be pinned instead. The entry does that only if the
result is on another node than its owner, since no other result can be lost while its owner lives.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import NamedTuple

from tinyray._core_worker.ref import Ref, Tracker
from tinyray._core_worker.task import Plan, Task
from tinyray._model.members import NodeRef, Peer
from tinyray._model.payloads import Stored, size_of

MAX_DEPTH = 100
MAX_BYTES = 64 << 20


class Source(NamedTuple):
    find: Callable[[], Ref | None]
    origin: tuple[LineageEntry, int] | None  # which result of which task


class LineageEntry:
    def __init__(self, task: Task, node: NodeRef, owner: Peer, bytes_before: int, *, pin: bool) -> None:
        """`bytes_before` is the `own_bytes` of all the entries that `owner` has made so far."""
        self.task_id = task.id
        self.node = node  # that stores its results
        spec, retries = task.plan.spec, task.plan.max_retries
        self.plan = Plan(spec, retries if retries == -1 else retries - task.attempt - 1, task.plan.code)
        self.submitter = task.submitter
        self.arguments = task.arguments
        self.pins = [_finder(ref, owner, pin) for ref in task.pins if ref is not None]
        self.sources = [(key, _source(ref, owner, pin)) for key, ref in task.dependencies]
        held = [(task.id, task.arguments)]
        held += [(ref._id, ref._payload) for _, ref in task.dependencies if ref._payload and not _origin(ref)]
        self._sizes = {key: size_of(payload) for key, payload in held if not isinstance(payload, Stored)}
        self.own_bytes = sum(self._sizes.values())
        self._measure(bytes_before)
        self.count = 0  # of its returns or items, up to the last that is stored
        self.replay_id = b""  # of the latest task that was to yield them again
        # Both by index, among the task's returns or its generator's items.
        self._results: dict[int, Tracker] = {}
        self._replacements: dict[int, weakref.ref[Ref]] = {}

    def add_result(self, index: int, tracker: Tracker) -> None:
        self._results[index] = tracker
        self.count = max(self.count, index + 1)
        tracker.lineage, tracker.on_drop = (self, index), functools.partial(self._results.pop, index, None)

    def replacement(self, index: int) -> Ref | None:
        """The ref that a new run of the task gave, or will give, for a lost result."""
        found = self._replacements.get(index)
        return found() if found else None

    def replace(self, index: int, make: Callable[[int], Ref]) -> Ref:
        ref = self.replacement(index) or make(index)
        self._replacements[index] = weakref.ref(ref)
        return ref

    def replace_all(self, make: Callable[[int], Ref]) -> None:
        """Its results were lost together, so one run serves them all. Each lost ref keeps its new one."""
        for index, tracker in list(self._results.items()):
            if (lost := tracker()) and (ref := self.replace(index, make)) not in lost._nested:
                lost._nested = [*lost._nested, ref]

    def _parents(self) -> list[LineageEntry]:
        return list({source.origin[0]: None for _, source in self.sources if source.origin})

    def _measure(self, bytes_before: int) -> None:
        """Keep within `MAX_BYTES`. Two cheap upper bounds usually spare the walk that counts exactly."""
        parents = self._parents()
        self.depth: int = 1 + max((parent.depth for parent in parents), default=0)
        self._bytes_before_oldest: int = min((p._bytes_before_oldest for p in parents), default=bytes_before)
        inherited = min(sum(parent._bytes for parent in parents), bytes_before - self._bytes_before_oldest)
        self._bytes: int = self.own_bytes + inherited
        if parents and self._bytes > MAX_BYTES:
            self._bytes = self._count_bytes()
        if parents and self._bytes > MAX_BYTES:
            self.sources = [(key, Source(source.find, None)) for key, source in self.sources]
            self._measure(bytes_before)

    def _count_bytes(self) -> int:
        """An ancestor or an argument that several tasks share counts once."""
        sizes: dict[bytes, int] = {}
        seen, unvisited = {self}, [self]
        while unvisited:
            sizes |= (entry := unvisited.pop())._sizes
            parents = [parent for parent in entry._parents() if parent not in seen]
            seen.update(parents)
            unvisited += parents
        return sum(sizes.values())


def _origin(ref: Ref) -> tuple[LineageEntry, int] | None:
    return ref._tracker.lineage if ref._tracker else None


def _source(ref: Ref, owner: Peer, pin: bool) -> Source:
    if (origin := _origin(ref)) is None:
        return Source(_finder(ref, owner, pin), None)
    return Source(weakref.ref(ref), origin if origin[0].depth < MAX_DEPTH else None)


def _finder(ref: Ref, owner: Peer, pin: bool) -> Callable[[], Ref | None]:
    is_plain_data = type(ref._payload) is bytes and ref._owner is owner
    return (lambda: ref) if pin or is_plain_data else weakref.ref(ref)
