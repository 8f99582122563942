"""What it takes to run a finished task again.

A recipe holds the recipes of its arguments and not their values, so those are freed as usual. What
nothing could rebuild, such as a `put` object, it pins, but only for a result on another node than its
owner's: only such a result can be lost while its owner lives.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakValueDictionary

from tinyray._core_worker.ref import Ref
from tinyray._core_worker.tasks import Plan, Task
from tinyray._model.members import NodeRef
from tinyray._model.payloads import Inline, Payload

MAX_DEPTH = 100
MAX_BYTES = 64 << 20


class Source(NamedTuple):
    find: Callable[[], Ref | None]
    origin: tuple[Recipe, int] | None  # which result of which task


class Recipe:
    def __init__(self, task: Task, node: NodeRef, *, pin: bool) -> None:
        self.task_id = task.id
        self.node = node  # that stores its results
        retries = task.plan.max_retries
        self.plan = Plan(
            task.plan.spec, retries if retries == -1 else retries - task.attempt - 1, task.plan.code
        )
        self.lane = task.lane
        self.arguments = task.arguments
        self.depth = 1
        self.size = _size(task.arguments)
        self.pins = [_holder(ref, pin) for ref in task.pins if ref is not None]
        self.sources = [(key, self._source(ref, pin)) for key, ref in task.dependencies]
        self.count = 0  # of its returns or items, up to the last that is stored
        self.replay_id = b""  # of the latest task that was to yield them again
        # Both by index, among the task's returns or its generator's items.
        self.results: WeakValueDictionary[int, Ref] = WeakValueDictionary()
        self.reruns: WeakValueDictionary[int, Ref] = WeakValueDictionary()

    def add_result(self, index: int, ref: Ref) -> None:
        self.results[index] = ref
        self.count = max(self.count, index + 1)
        ref._client.ownership.track(ref).origin = self, index

    def find_stand_ins(self, make: Callable[[int], Ref]) -> None:
        """Its results were all on one node, so one run serves them all. Each pins its stand-in."""
        for index, lost in list(self.results.items()):
            stand_in = self.reruns[index] = self.reruns.get(index) or make(index)
            if stand_in not in lost._nested:
                lost._nested = [*lost._nested, stand_in]

    def _source(self, ref: Ref, pin: bool) -> Source:
        origin = ref._tracker.origin if ref._tracker else None
        if origin is None:
            self.size += _size(ref._payload)
            return Source(_holder(ref, pin), None)
        if origin[0].depth >= MAX_DEPTH or self.size + origin[0].size > MAX_BYTES:
            return Source(weakref.ref(ref), None)
        self.depth = max(self.depth, origin[0].depth + 1)
        self.size += origin[0].size
        return Source(weakref.ref(ref), origin)


def _holder(ref: Ref, pin: bool) -> Callable[[], Ref | None]:
    is_plain_data = type(ref._payload) is bytes and ref._owner is ref._client.peer
    return (lambda: ref) if pin or is_plain_data else weakref.ref(ref)


def _size(payload: Payload | None) -> int:
    if isinstance(payload, Inline):
        return len(payload.data) + sum(map(len, payload.buffers))
    return len(payload) if isinstance(payload, bytes) else 0
