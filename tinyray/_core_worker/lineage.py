"""Rebuilds a task's stored result that was lost with its node, by running the task again."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tinyray._boundary import commit
from tinyray._core_worker.lineage_entry import MAX_BYTES, MAX_DEPTH, LineageEntry, Source
from tinyray._core_worker.ref import Ref
from tinyray._core_worker.reference_counter import ReferenceCounter
from tinyray._core_worker.results import Results
from tinyray._core_worker.store_client import StoreClient
from tinyray._core_worker.task import Plan, Task
from tinyray._core_worker.task_manager import TaskManager
from tinyray._model.ids import OBJECT_ID_BYTES
from tinyray._model.payloads import Failure, Payload, Stored, refs_in
from tinyray._objects.serialization import Buffer, dump_error, load_error
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory, PeerDied
from tinyray.exceptions import ObjectLostError, ObjectReconstructionFailedError, OwnerDiedError


class Rebuilt(list[Buffer]):
    """The parts of a value that was made again, so that the refs inside it are new ones too."""

    refs: Sequence[Ref]


class Lineage:
    def __init__(
        self,
        directory: Directory,
        references: ReferenceCounter,
        results: Results,
        store: StoreClient,
        manager: TaskManager,
    ) -> None:
        self._directory = directory
        self._references = references
        self._results = results
        self._store = store
        self._manager = manager

    async def open(self, objects: Sequence[Stored]) -> Sequence[list[Buffer]]:
        """The parts of each object, which its owner first rebuilds if it is lost."""
        return [await self._open_one(stored) for stored in objects]

    async def _open_one(self, stored: Stored) -> list[Buffer]:
        payload: Payload = stored
        while isinstance(payload, Stored):
            try:
                parts = Rebuilt((await self._store.open([payload]))[0])
                break
            except OwnerDiedError:
                raise
            except ObjectLostError as error:
                payload = await self._ask_owner(payload, str(error))
        else:
            if isinstance(payload, Failure):
                raise load_error(payload)
            parts = Rebuilt([payload] if isinstance(payload, bytes) else [payload.data, *payload.buffers])
        with commit:  # the lost object's ref keeps the new value alive, and so the refs inside it
            via = self._references.find(stored.key[:OBJECT_ID_BYTES])
            parts.refs = [self._references.adopt(name, via) for name in refs_in(payload)]
        return parts

    async def _ask_owner(self, stored: Stored, reason: str) -> Payload:
        try:
            return await self._directory.call_peer(stored.owner, m.RebuildObject(stored.key, reason))
        except PeerDied:
            raise OwnerDiedError("the process that owned this object has died") from None

    async def on_rebuild_object(self, request: m.RebuildObject) -> Payload:
        try:
            with commit:
                entry, index = self._origin(request.key)
                task = self._manager.pending.get(entry.task_id)
                if task and task.stream and task.stream.lineage is entry:
                    # The generator was still running on the lost node, so its retry yields the items again.
                    entry.replace_all(task.stream.want)
                replacement = self._rerun(entry, index)
        except ObjectLostError as error:
            reason = f"{request.reason}, and cannot be rebuilt: {error}"
            return dump_error(ObjectReconstructionFailedError(reason))
        return await self._results.payload_of(replacement)

    def _origin(self, key: bytes) -> tuple[LineageEntry, int]:
        ref = self._references.find(key[:OBJECT_ID_BYTES])
        while ref and ref._tracker and ref._tracker.lineage:
            entry, index = ref._tracker.lineage
            if ref._tracker.stored and ref._tracker.stored.key == key:
                return entry, index
            ref = entry.replacement(index)  # a later attempt's item has the same id
        raise ObjectLostError("it came from put(), or its task has no retry left")

    def _rerun(self, entry: LineageEntry, index: int) -> Ref:
        if replacement := entry.replacement(index):
            return replacement
        make = self._replay(entry, index) if entry.plan.spec.yields == "streaming" else self._repeat(entry)
        replacement = entry.replace(index, make)
        entry.replace_all(make)
        return replacement

    def _repeat(self, entry: LineageEntry) -> Callable[[int], Ref]:
        returns = (task := self._new_task(entry, entry.plan)).returns
        self._manager.submit(task, entry.submitter, None)
        for index in range(entry.count):  # another task's rerun may need a sibling that nobody holds
            entry.replace(index, returns.__getitem__)
        return returns.__getitem__

    def _replay(self, entry: LineageEntry, index: int) -> Callable[[int], Ref]:
        """A generator runs again up to its last stored item, unless a run under way will get there."""
        task = self._manager.pending.get(entry.replay_id)
        if task and task.stream.received <= index < task.plan.spec.most_items:
            stream = task.stream
        else:
            spec = entry.plan.spec.replace(backpressure=0, most_items=entry.count)
            task = self._new_task(entry, Plan(spec, entry.plan.max_retries, entry.plan.code))
            entry.replay_id, stream = task.id, task.stream
            stream.drop()
            self._manager.submit(task, entry.submitter, None)
        want: Callable[[int], Ref] = stream.want
        return want

    def _new_task(self, entry: LineageEntry, plan: Plan) -> Task:
        pins = [find() for find in entry.pins]
        if None in pins:
            raise ObjectLostError("an argument of its task has been freed")
        dependencies = [(key, self._argument(source)) for key, source in entry.sources]
        return self._manager.new_task(plan, entry.arguments, dependencies, pins)

    def _argument(self, source: Source) -> Ref:
        if ref := source.find():
            return ref  # if that is lost too, the task's worker asks for it in its turn
        if source.origin is None:
            raise ObjectLostError(
                f"an argument of its task is gone, and was a put() object, had no retry left, or lies past "
                f"the bound on lineage ({MAX_DEPTH} tasks deep, {MAX_BYTES >> 20} MiB)"
            )
        return self._rerun(*source.origin)
