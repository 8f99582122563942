"""Assembles a client. Nothing here blocks a thread or touches a socket, so a simulator can run it."""

from __future__ import annotations

import gc
import math
from collections.abc import Awaitable, Callable, Sequence
from random import Random
from typing import TYPE_CHECKING, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import trio

from tinyray._core_worker.actors import Actors
from tinyray._core_worker.borrowing import Borrowing
from tinyray._core_worker.cancelling import Canceller
from tinyray._core_worker.families import Families
from tinyray._core_worker.guard import Guard
from tinyray._core_worker.lineage import Lineage
from tinyray._core_worker.links import Links
from tinyray._core_worker.ownership import Ownership
from tinyray._core_worker.ref import ObjectRef, Ref
from tinyray._core_worker.results import Results
from tinyray._core_worker.shared_memory import SharedMemory
from tinyray._core_worker.spread_queue import SpreadQueue
from tinyray._core_worker.streams import Stream
from tinyray._core_worker.task_queue import TaskQueue
from tinyray._core_worker.tasks import Tasks
from tinyray._model.ids import object_id
from tinyray._model.members import JobInfo, NodeInfo, Peer
from tinyray._model.payloads import Inline, RefName, Stored
from tinyray._model.resources import Demand
from tinyray._model.settings import Settings
from tinyray._objects.serialization import Pickled, dump_error
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory
from tinyray._wire.loop import Loop
from tinyray._wire.rpc import Handlers
from tinyray._wire.transport import CallNetwork
from tinyray._wire.waits import SharedChanges, race, sleep_awake
from tinyray.exceptions import HeadUnreachableError, RaySystemError, StorageUnavailableError

if TYPE_CHECKING:
    from tinyray._core_worker.meter import Meter

R = TypeVar("R")

_EXCUSE_SECONDS = 0.25  # for a head that is there to say that its storage is not


class Membership(NamedTuple):
    """Who a client is, and where."""

    peer: Peer
    node: NodeInfo
    job: JobInfo
    settings: Settings


class Client:
    def __init__(
        self,
        loop: Loop,
        directory: Directory,
        network: CallNetwork,
        guard: Guard,
        random: Random,
        me: Membership,
    ) -> None:
        self.loop = loop
        self.directory = directory
        self.network = network
        self.guard = guard
        self.random = random
        self.peer, self.node, self.job, self.settings = me
        self.ended: str | None = None  # why no more work is taken
        self.depth = 0  # of the tasks that it submits, in the tree of tasks
        self.open_searches = 0
        self.meter: Meter | None = None  # until a metric is first used
        self.results = Results(self)
        self.ownership = Ownership(self)
        self.borrowing = Borrowing(self)
        self.shared_memory = SharedMemory(self)
        self.families = Families(self)
        self.tasks = Tasks(self)
        self.streams: dict[bytes, Stream] = {}  # of the generator tasks that are pending
        self.lineage = Lineage(self)
        self.links = Links(self)
        self.actors = Actors(self)
        self.canceller = Canceller(self)
        self._queues: WeakValueDictionary[Demand, TaskQueue] = WeakValueDictionary()
        loop.defer(lambda: self.abandon(RaySystemError("tinyray was shut down")))

    def handlers(self) -> Handlers:
        return {
            m.UpdateHolds: self.ownership.update,
            m.WriteOffLoans: self.ownership.write_off,
            m.AwaitObjects: self.results.serve,
            m.CancelObject: self.canceller.on_cancel_object,
            m.EndDescendants: self.canceller.on_end_descendants,
            m.ReportFailure: self.families.on_report_failure,
            m.RebuildObject: self.lineage.on_rebuild_object,
            m.AwaitConsumed: self._await_consumed,
            m.CollectGarbage: _collect_garbage,
            m.Inspect: self._report,
        }

    def _report(self, request: m.Inspect) -> m.Row:
        from tinyray._core_worker.report import report

        return report(self, request)

    async def _await_consumed(self, request: m.AwaitConsumed) -> int | None:
        stream = self.streams.get(request.task_id)
        return await stream.await_consumed(request.count) if stream else None

    def queue(self, demand: Demand) -> TaskQueue:
        with self.guard:
            queue = self._queues.get(demand)
            if queue is None:
                queue = self._queues[demand] = (SpreadQueue if demand.spread else TaskQueue)(self, demand)
            return queue

    def new_changes(self) -> SharedChanges:
        return SharedChanges(self.loop)

    def new_ref(self) -> Ref:
        return ObjectRef(self, object_id(self.tasks.new_id(), 0), self.peer)

    def names(self, refs: Sequence[Ref]) -> tuple[RefName, ...]:
        if not refs:
            return ()
        self.check_refs(refs)
        with self.guard:
            return tuple(map(self.ownership.name, refs))

    def check_refs(self, refs: Sequence[Ref]) -> None:
        for ref in refs:
            if ref._client is not self:
                raise ValueError(f"{ref!r} belongs to an earlier session or none, so its owner is unknown")

    def describe_inline(self, value: Pickled) -> Inline:
        return Inline(b"".join(value.chunks), tuple(map(bytes, value.buffers)), self.names(value.refs))

    def describe_stored(self, value: Pickled, key: bytes, owner: Peer) -> Stored:
        return Stored(key, self.node.ref, owner, value.sizes, self.names(value.refs))

    @property
    def is_needed(self) -> bool:
        """Whether anything would be lost if this process ended."""
        with self.guard:
            ownership = self.ownership
            owns_actor = any(tracker.on_drop for tracker in ownership.live.values())
            is_relied_on = ownership.holders or ownership.pinned_for_good or self.actors.constructors_served
            return bool(self.tasks.pending or owns_actor or is_relied_on)

    async def ask(self, request: m.Request[R]) -> R:
        """A request to the GCS that a user waits for."""
        return await self.within_head_timeout(lambda: self.directory.call_gcs(request))

    async def within_head_timeout(self, wait: Callable[[], Awaitable[R]]) -> R:
        seconds = self.settings.head_timeout

        async def give_up() -> R:
            await sleep_awake(seconds)
            # A worker leaves a silent head to its raylet, which knows a stall from a death.
            with trio.move_on_after(_EXCUSE_SECONDS if self.peer.is_driver else math.inf):
                reason = await self.directory.call_gcs(m.AwaitStorageOutage())
                raise StorageUnavailableError(
                    f"the head could not store a change within {seconds:g} s, and will when it can: {reason}"
                )
            raise HeadUnreachableError(f"the head did not answer within {seconds:g} s")

        return await race(wait, give_up)

    def abandon(self, error: Exception) -> None:
        """Fail all that is pending, and take no more."""
        failure = dump_error(error)
        with self.guard:
            self.ended = self.ended or str(error)
            self.tasks.abandon(failure)
            self.results.abandon(failure)


def _collect_garbage(_: m.CollectGarbage) -> None:
    gc.collect()
