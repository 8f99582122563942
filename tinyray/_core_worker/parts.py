"""Assembles a core worker's parts. None blocks a thread or touches a socket, so a simulator can run them."""

from __future__ import annotations

import gc
import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from random import Random
from typing import Any, TypeVar, cast

import trio

from tinyray._boundary import commit
from tinyray._core_worker.actors import Actors
from tinyray._core_worker.cancelling import Canceller
from tinyray._core_worker.failures import FailurePrinter
from tinyray._core_worker.identity import Identity
from tinyray._core_worker.lineage import Lineage
from tinyray._core_worker.links import Links
from tinyray._core_worker.meter import Meter
from tinyray._core_worker.normal_submitter import NormalTaskSubmitter
from tinyray._core_worker.ref import RefHolder
from tinyray._core_worker.reference_counter import ReferenceCounter
from tinyray._core_worker.results import Results
from tinyray._core_worker.scopes import Scopes
from tinyray._core_worker.store_client import StoreClient
from tinyray._core_worker.task_manager import TaskManager
from tinyray._core_worker.task_report import past_tasks, totals
from tinyray._core_worker.threads import Finalizers
from tinyray._core_worker.values import Values, Views
from tinyray._model.payloads import Stored
from tinyray._model.resources import Demand
from tinyray._objects.serialization import Pickled, dump_error
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory
from tinyray._wire.loop import Loop
from tinyray._wire.rpc import Handlers
from tinyray._wire.transport import CallNetwork
from tinyray._wire.waits import race, sleep_awake
from tinyray.exceptions import HeadUnreachableError, RaySystemError, StorageUnavailableError

R = TypeVar("R")

_DIRECT_ANSWER_SECONDS = 1
_OUTAGE_ANSWER_SECONDS = 0.25  # for a live head to say that its storage is down
_ARCHIVED_TASKS = 1000
_ARCHIVE_SECONDS = 0.5


class Parts(ABC):
    def __init__(
        self,
        me: Identity,
        loop: Loop,
        directory: Directory,
        network: CallNetwork,
        finalizers: Finalizers,
        random: Random,
    ) -> None:
        self.me = me
        self.loop = loop
        self.directory = directory
        self.network = network
        self.finalizers = finalizers
        self.random = random
        holder = cast(RefHolder, self)  # a simulator awaits no ref and pickles none by itself
        self.store = store = StoreClient(me, loop, directory, finalizers)
        self.references = refs = ReferenceCounter(holder, me.peer, loop, directory, finalizers, store.free)
        self.results = results = Results(me.peer, loop, directory, network, refs)
        self.scopes = scopes = Scopes(me.peer, loop, directory, finalizers)
        self.printer = FailurePrinter(finalizers, self.warn)
        self.tasks = tasks = TaskManager(me, loop, refs, results, scopes, self.printer)
        self.lineage = Lineage(directory, refs, results, store, tasks)
        self.links = links = Links(me, loop, directory, network, tasks, refs.borrowing)
        self.actors = Actors(me, loop, directory, random, refs, results, links, self.ask)
        self.canceller = Canceller(me, directory, network, results, scopes, tasks, self.actors)
        self.values = Values(holder, me, loop, refs, self.write_stored, self.open_stored)
        self.meter = Meter(me.peer.id, loop, directory, self.warn)
        self._submitters: dict[Demand, weakref.ref[NormalTaskSubmitter]] = {}
        self._prune_at = 64
        loop.defer(lambda: self.abandon(RaySystemError("tinyray was shut down")))

    @abstractmethod
    def warn(self, text: str) -> None:
        """It is called in a commit, so it must not block."""

    @abstractmethod
    def write_stored(self, stored: Stored, value: Pickled) -> Stored:
        """Return it with its offset."""

    @abstractmethod
    def open_stored(self, objects: Sequence[Stored], seconds: float | None) -> Sequence[Views]: ...

    def handlers(self) -> Handlers:
        def in_commit(handler: Callable[[Any], None]) -> Callable[[Any], None]:
            def handle(request: Any) -> None:
                with commit:
                    handler(request)

            return handle

        references, canceller = self.references, self.canceller
        return {
            m.UpdateHolds: in_commit(references.on_update),
            m.UnpinReplies: in_commit(references.on_link_closed),
            m.IsHeld: lambda request: references.find(request.object_id) is not None,
            m.AwaitObjects: self.results.serve,
            m.CancelObject: lambda r: canceller.cancel(references.find(r.object_id), r.force, r.recursive),
            m.EndDescendants: canceller.on_end_descendants,
            m.AwaitDescendants: self.scopes.await_ends,
            m.ReportFailure: in_commit(self.scopes.on_report_failure),
            m.RebuildObject: self.lineage.on_rebuild_object,
            m.AwaitConsumed: self.tasks.await_consumed,
            m.CollectGarbage: self._collect_garbage,
        }

    def _collect_garbage(self, _: m.CollectGarbage) -> None:
        with commit:
            self.store.make_room()
        gc.collect()

    def submitter(self, demand: Demand) -> NormalTaskSubmitter:
        """In a commit. Tasks with equal demands share one, for as long as anything uses it."""
        known = self._submitters.get(demand)
        if (submitter := known() if known else None) is None:
            if len(self._submitters) >= self._prune_at:
                self._submitters = {key: other for key, other in self._submitters.items() if other()}
                self._prune_at = 64 + 2 * len(self._submitters)
            parts = self.me, self.loop, self.directory, self.random, self.tasks, self.links
            self._submitters[demand] = weakref.ref(submitter := NormalTaskSubmitter(demand, *parts))
        return submitter

    def is_needed(self) -> bool:
        """Whether anything would be lost if this process ended. It makes a commit."""
        with commit:
            references, actors = self.references, self.actors
            is_relied_on = references.borrowers or references.pinned_for_good or actors.constructors_served
            return bool(self.tasks.pending or actors.owned or is_relied_on)

    async def ask(self, request: m.Request[R]) -> R:
        """A request to the GCS that a user waits for."""
        if self.directory.caller.is_direct(self.directory.gcs_address):
            # A GCS on this thread usually answers at once.
            with trio.move_on_after(_DIRECT_ANSWER_SECONDS):
                return await self.directory.call_gcs(request)
        return await self.within_head_timeout(lambda: self.directory.call_gcs(request))

    async def within_head_timeout(self, wait: Callable[[], Awaitable[R]]) -> R:
        seconds = self.me.settings.head_timeout

        async def give_up() -> R:
            await sleep_awake(seconds)
            # A worker goes on waiting. Its raylet decides when a silent head counts as dead.
            with trio.move_on_after(_OUTAGE_ANSWER_SECONDS if self.me.peer.is_driver else math.inf):
                reason = await self.directory.call_gcs(m.AwaitStorageOutage())
                raise StorageUnavailableError(
                    f"the head could not store a change within {seconds:g} s, and will when it can: {reason}"
                )
            raise HeadUnreachableError(f"the head did not answer within {seconds:g} s")

        return await race(wait, give_up)

    @property
    def has_records(self) -> bool:
        return bool(self.meter or self.tasks.history)

    async def archive_records(self) -> None:
        """Leave the GCS the last metrics and the latest tasks, as this process exits."""
        rows, _ = past_tasks(self.me, self.tasks, _ARCHIVED_TASKS)
        with trio.move_on_after(_ARCHIVE_SECONDS):
            await self.meter.send()
            await self.directory.call_gcs(
                m.ArchiveTasks(tuple(rows), self.me.peer.id, tuple(totals(self.tasks)))
            )

    def abandon(self, error: Exception) -> None:
        """Fail all that is pending, and take no more. It makes a commit."""
        failure = dump_error(error)
        with commit:
            self.me.ended = self.me.ended or str(error)
            self.tasks.abandon(failure)
            self.results.abandon(failure)
