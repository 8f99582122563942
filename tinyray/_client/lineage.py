"""Rebuilds a task's stored result that was lost with its node, by running the task again.

A recipe holds the recipes of its arguments and not their values, so those are freed as usual. What
nothing could rebuild, such as a `put` object, it pins, but only for a result on another node than its
owner's: only such a result can be lost while its owner lives.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakValueDictionary

from tinyray._client.ref import Ref
from tinyray._client.streams import Replay
from tinyray._client.tasks import Plan, Task
from tinyray._model.ids import OBJECT_ID_BYTES
from tinyray._model.members import NodeRef
from tinyray._model.payloads import Failure, Inline, Payload, Stored, refs_in
from tinyray._objects.serialization import Buffer, dump_error, load_error
from tinyray._wire import messages as m
from tinyray._wire.directory import PeerDied
from tinyray.exceptions import ObjectLostError, ObjectReconstructionFailedError, OwnerDiedError

if TYPE_CHECKING:
    from tinyray._client.client import Client

MAX_DEPTH = 100
MAX_BYTES = 64 << 20


class Rebuilt(list[Buffer]):
    """The parts of a value that was made again, so that the refs inside it are new ones too."""

    refs: Sequence[Ref]


class _Source(NamedTuple):
    find: Callable[[], Ref | None]
    origin: tuple[Recipe, int] | None  # which result of which task


class Recipe:
    def __init__(self, task: Task, *, pin: bool) -> None:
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
        self.attempt = task.attempt
        # Both by index, among the task's returns or its generator's items.
        self.results: WeakValueDictionary[int, Ref] = WeakValueDictionary()
        self.reruns: WeakValueDictionary[int, Ref] = WeakValueDictionary()

    def _source(self, ref: Ref, pin: bool) -> _Source:
        origin = ref._tracker.origin if ref._tracker else None
        if origin is None:
            self.size += _size(ref._payload)
            return _Source(_holder(ref, pin), None)
        if origin[0].depth >= MAX_DEPTH or self.size + origin[0].size > MAX_BYTES:
            return _Source(weakref.ref(ref), None)
        self.depth = max(self.depth, origin[0].depth + 1)
        self.size += origin[0].size
        return _Source(weakref.ref(ref), origin)


def _holder(ref: Ref, pin: bool) -> Callable[[], Ref | None]:
    is_plain_data = type(ref._payload) is bytes and ref._owner is ref._client.peer
    return (lambda: ref) if pin or is_plain_data else weakref.ref(ref)


def _pin(lost: Ref, stand_in: Ref) -> None:
    if stand_in not in lost._nested:
        lost._nested = [*lost._nested, stand_in]


def _size(payload: Payload | None) -> int:
    if isinstance(payload, Inline):
        return len(payload.data) + sum(map(len, payload.buffers))
    return len(payload) if isinstance(payload, bytes) else 0


class Lineage:
    def __init__(self, client: Client) -> None:
        self._client = client

    def record(
        self, task: Task, stored: dict[int, Ref], node: NodeRef, recipe: Recipe | None = None
    ) -> Recipe | None:
        """Under the guard, while the task is pending. `recipe` is that of its generator's earlier items."""
        if not (task.may_retry and task.returns):
            return None
        if recipe is None or recipe.attempt != task.attempt:
            recipe = Recipe(task, pin=node != self._client.node.ref)
        recipe.results.update(stored)
        for index, ref in stored.items():
            self._client.ownership.track(ref).origin = recipe, index
        return recipe

    async def open(self, objects: Sequence[Stored]) -> Sequence[list[Buffer]]:
        """The parts of each object, which its owner first rebuilds if it is lost."""
        return [await self._open_one(stored) for stored in objects]

    async def _open_one(self, stored: Stored) -> list[Buffer]:
        client = self._client
        payload: Payload = stored
        while isinstance(payload, Stored):
            try:
                parts = Rebuilt((await client.shared_memory.open([payload]))[0])
                break
            except OwnerDiedError:
                raise
            except ObjectLostError as error:
                payload = await self._ask_owner(payload, str(error))
        else:
            if isinstance(payload, Failure):
                raise load_error(payload)
            parts = Rebuilt([payload] if isinstance(payload, bytes) else [payload.data, *payload.buffers])
        with client.guard:  # the lost object's ref pins its stand-in, and that pins these
            via = client.ownership.find(stored.key[:OBJECT_ID_BYTES])
            parts.refs = [client.ownership.adopt(name, via) for name in refs_in(payload)]
        return parts

    async def _ask_owner(self, stored: Stored, reason: str) -> Payload:
        try:
            return await self._client.directory.call_peer(stored.owner, m.RebuildObject(stored.key, reason))
        except PeerDied:
            raise OwnerDiedError("the process that owned this object has died") from None

    async def on_rebuild_object(self, request: m.RebuildObject) -> Payload:
        client = self._client
        try:
            with client.guard:
                ref = client.ownership.find(request.key[:OBJECT_ID_BYTES])
                if not (ref and ref._tracker and ref._tracker.origin):
                    raise ObjectLostError("it came from put(), or its task has no retry left")
                stand_in = self._rerun(*ref._tracker.origin)
                _pin(ref, stand_in)
        except ObjectLostError as error:
            return dump_error(
                ObjectReconstructionFailedError(f"{request.reason}, and cannot be rebuilt: {error}")
            )
        await client.results.any_ready([stand_in])
        assert stand_in._payload is not None
        return stand_in._payload

    def _rerun(self, recipe: Recipe, index: int) -> Ref:
        if under_way := recipe.reruns.get(index):
            return under_way
        pins = [find() for find in recipe.pins]
        if None in pins:
            raise ObjectLostError("an argument of its task has been freed")
        dependencies = [(key, self._argument(source)) for key, source in recipe.sources]
        returns = self._client.tasks.submit(recipe.plan, recipe.lane, recipe.arguments, dependencies, pins)
        # Its other results were on the same node, and one run can serve them all.
        others = {other: ref for other, ref in recipe.results.items() if other not in recipe.reruns}
        if recipe.plan.spec.yields == "streaming":
            stand_ins = Replay(self._client, returns[0], (index, *others)).wanted
        else:
            stand_ins = {wanted: returns[wanted] for wanted in (index, *others)}
        recipe.reruns.update(stand_ins)
        for other, ref in others.items():
            _pin(ref, stand_ins[other])
        return stand_ins[index]

    def _argument(self, source: _Source) -> Ref:
        if ref := source.find():
            return ref  # if that is lost too, the task's worker asks for it in its turn
        if source.origin is None:
            raise ObjectLostError(
                f"an argument of its task is gone, and was a put() object, had no retry left, or lies past "
                f"the bound on lineage ({MAX_DEPTH} tasks deep, {MAX_BYTES >> 20} MiB)"
            )
        return self._rerun(*source.origin)
