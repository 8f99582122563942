"""Rebuilds a task's stored result that was lost with its node, by running the task again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from tinyray._core_worker.recipe import MAX_BYTES, MAX_DEPTH, Recipe, Source
from tinyray._core_worker.ref import Ref
from tinyray._core_worker.streams import Stream
from tinyray._core_worker.tasks import Plan, Task
from tinyray._model.ids import OBJECT_ID_BYTES
from tinyray._model.members import NodeRef
from tinyray._model.payloads import Failure, Payload, Stored, refs_in
from tinyray._objects.serialization import Buffer, dump_error, load_error
from tinyray._wire import messages as m
from tinyray._wire.directory import PeerDied
from tinyray.exceptions import ObjectLostError, ObjectReconstructionFailedError, OwnerDiedError

if TYPE_CHECKING:
    from tinyray._core_worker.client import Client


class Rebuilt(list[Buffer]):
    """The parts of a value that was made again, so that the refs inside it are new ones too."""

    refs: Sequence[Ref]


class Lineage:
    def __init__(self, client: Client) -> None:
        self._client = client

    def record(self, task: Task, results: Sequence[Payload], node: NodeRef) -> None:
        """Just before the task is settled, under the guard."""
        if task.returns and (recipe := self._new_recipe(task, node)):
            for index, result in enumerate(results):
                if isinstance(result, Stored):
                    recipe.add_result(index, task.returns[index])

    def accept_item(self, task: Task, stream: Stream, index: int, item: Payload) -> bool:
        """Under the guard. False if nobody has a use for it."""
        assert task.link is not None
        node = task.link.worker.node
        if stream.recipe and stream.recipe.node != node:  # a retry, and the earlier items may be lost
            stream.recipe.find_stand_ins(stream.want)
            stream.recipe = None
        ref = stream.accept(index, item)
        if ref and isinstance(item, Stored):
            stream.recipe = stream.recipe or self._new_recipe(task, node)
            if stream.recipe:
                stream.recipe.add_result(index, ref)
        return ref is not None

    def _new_recipe(self, task: Task, node: NodeRef) -> Recipe | None:
        return Recipe(task, node, pin=node != self._client.node.ref) if task.may_retry else None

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
                recipe, index = self._origin(request.key)
                if (stream := client.streams.get(recipe.task_id)) and stream.recipe is recipe:
                    recipe.find_stand_ins(stream.want)  # it lost its node too, and will be retried
                stand_in = self._rerun(recipe, index)
        except ObjectLostError as error:
            return dump_error(
                ObjectReconstructionFailedError(f"{request.reason}, and cannot be rebuilt: {error}")
            )
        await client.results.any_ready([stand_in])
        assert stand_in._payload is not None
        return stand_in._payload

    def _origin(self, key: bytes) -> tuple[Recipe, int]:
        ref = self._client.ownership.find(key[:OBJECT_ID_BYTES])
        while ref and ref._tracker and (origin := ref._tracker.origin):
            if ref._tracker.stored and ref._tracker.stored.key == key:
                return origin
            ref = origin[0].reruns.get(origin[1])  # a later attempt's item has the same id
        raise ObjectLostError("it came from put(), or its task has no retry left")

    def _rerun(self, recipe: Recipe, index: int) -> Ref:
        if stand_in := recipe.reruns.get(index):
            return stand_in
        plan, replay = recipe.plan, self._client.streams.get(recipe.replay_id)
        replaying = self._client.tasks.pending.get(recipe.replay_id)
        make: Callable[[int], Ref]
        if plan.spec.yields != "streaming":
            make = self._submit(recipe, plan).__getitem__
            recipe.reruns.update({other: make(other) for other in range(recipe.count)} | dict(recipe.reruns))
        elif replay and replaying and replay.received <= index < replaying.plan.spec.most_items:
            return recipe.reruns.setdefault(index, replay.want(index))
        else:
            spec = plan.spec.replace(backpressure=0, most_items=recipe.count)
            replay = Stream(self._client, self._submit(recipe, Plan(spec, plan.max_retries, plan.code))[0])
            replay.drop()
            recipe.replay_id, make = replay.task_id, replay.want
        stand_in = recipe.reruns[index] = make(index)
        recipe.find_stand_ins(make)
        return stand_in

    def _submit(self, recipe: Recipe, plan: Plan) -> list[Ref]:
        pins = [find() for find in recipe.pins]
        if None in pins:
            raise ObjectLostError("an argument of its task has been freed")
        dependencies = [(key, self._argument(source)) for key, source in recipe.sources]
        return self._client.tasks.submit(
            plan, recipe.lane, recipe.arguments, dependencies, pins, is_rerun=True
        )

    def _argument(self, source: Source) -> Ref:
        if ref := source.find():
            return ref  # if that is lost too, the task's worker asks for it in its turn
        if source.origin is None:
            raise ObjectLostError(
                f"an argument of its task is gone, and was a put() object, had no retry left, or lies past "
                f"the bound on lineage ({MAX_DEPTH} tasks deep, {MAX_BYTES >> 20} MiB)"
            )
        return self._rerun(*source.origin)
