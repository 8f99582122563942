"""The owner's half of reference counting. Call the plain methods under the guard, unless they take it.

One rule keeps an object alive on its way from process to process: the sender pins a ref until the
receiver acknowledges or dies, and the receiver acknowledges only once the owner has recorded it. For
arguments the acknowledgement is the task's reply. For results it is the repayment of a loan.

To pin a ref is simply to hold it. A ref that never leaves its process is in none of these tables.
"""

from __future__ import annotations

import itertools
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import trio

from tinyray._core_worker.ref import ObjectRef, Ref
from tinyray._model.members import NodeRef, Peer
from tinyray._model.payloads import RefName, Stored
from tinyray._model.recent import Recent
from tinyray._objects.serialization import dump_error
from tinyray._wire import messages as m
from tinyray._wire.heirs import free_objects
from tinyray._wire.waits import Doorbell
from tinyray.exceptions import ObjectLostError

if TYPE_CHECKING:
    from tinyray._core_worker.client import Client
    from tinyray._core_worker.recipe import Recipe

_DROP_BATCH_SECONDS = 0.002
_WATCH_DELAY_SECONDS = 0.1


class Tracker(weakref.ref[Any]):
    """What must still be known of a ref once the last local reference to it is gone."""

    __slots__ = ("id", "on_drop", "origin", "owner", "stored")
    id: bytes
    owner: Peer
    stored: Stored | None
    origin: tuple[Recipe, int] | None  # how to make it again
    on_drop: Callable[[], None] | None


@dataclass
class _Holder:
    refs: dict[bytes, Ref] = field(default_factory=dict)
    loans: dict[int, tuple[int, list[Ref]]] = field(default_factory=dict)  # with each one's link number
    watch: trio.CancelScope = field(default_factory=trio.CancelScope)


class Ownership:
    def __init__(self, client: Client) -> None:
        self.live: dict[bytes, Tracker] = {}
        self.holders: dict[str, _Holder] = {}
        self.pinned_for_good: dict[Ref, None] = {}
        self._client = client
        self._sequences: Recent[str, int] = Recent()
        self._written_off: Recent[str, int] = Recent()  # the last such link of each caller
        self._loan_numbers = itertools.count(1)
        self._dropped: deque[Tracker] = deque()
        self._bell = Doorbell(client.loop)
        client.loop.spawn(self._process_drops)

    def find(self, object_id: bytes) -> Ref | None:
        tracker = self.live.get(object_id)
        return tracker() if tracker else None

    def track(self, ref: Ref) -> Tracker:
        if ref._tracker is None:
            tracker = ref._tracker = self.live[ref._id] = Tracker(ref, self._on_drop)
            tracker.id, tracker.owner = ref._id, ref._owner
            tracker.stored = tracker.origin = tracker.on_drop = None
        return ref._tracker

    def name(self, ref: Ref) -> RefName:
        """The ref as another process will know it."""
        self.track(ref)
        return ref._id, ref._owner

    def pin_for_good(self, ref: Ref) -> RefName:
        """It takes the guard."""
        with self._client.guard:
            self.pinned_for_good[ref] = None
            return self.name(ref)

    def adopt(self, name: RefName, via: Ref | None = None) -> Ref:
        """This process's ref of that name. `via` pins it, and is held until the owner has recorded us."""
        object_id, owner = name
        client = self._client
        ref = self.find(object_id)
        if ref is None and owner.id == client.peer.id:
            ref = ObjectRef(client, object_id, client.peer)
            ref._payload = dump_error(ObjectLostError("the object was freed: every holder let go or died"))
        elif ref is None:
            ref = ObjectRef(client, object_id, owner)
            self.track(ref)
            client.borrowing.changed(name, via)
        return ref

    def lend(self, receiver: Peer, link_number: int, refs: list[Ref]) -> int:
        """Pin refs that are in a reply until its receiver repays the loan, writes it off, or dies."""
        if link_number <= self._written_off.get(receiver.id, 0):
            return 0
        number = next(self._loan_numbers)
        self._holder(receiver).loans[number] = link_number, refs
        return number

    def update(self, request: m.UpdateHolds) -> None:
        """It takes the guard."""
        peer = request.holder
        with self._client.guard:
            if request.sequence <= self._sequences.get(peer.id, 0):
                return
            self._sequences[peer.id] = request.sequence
            holder = self._holder(peer)
            for object_id in request.added:
                if ref := self.find(object_id):
                    holder.refs[object_id] = ref
            for object_id in request.removed:
                holder.refs.pop(object_id, None)
            for number in request.repaid_loans:
                holder.loans.pop(number, None)
            self._forget_if_even(peer.id)

    def write_off(self, request: m.WriteOffLoans) -> None:
        """It takes the guard."""
        caller_id = request.caller_id
        with self._client.guard:
            last = max(request.link_number, self._written_off.get(caller_id, 0))
            self._written_off[caller_id] = last
            if holder := self.holders.get(caller_id):
                holder.loans = {number: loan for number, loan in holder.loans.items() if loan[0] > last}
                self._forget_if_even(caller_id)

    def _forget_if_even(self, peer_id: str) -> None:
        holder = self.holders[peer_id]
        if not holder.refs and not holder.loans:
            self.holders.pop(peer_id).watch.cancel()

    def free_stored(self, node: NodeRef, keys: list[bytes]) -> None:
        self._client.loop.spawn(free_objects, self._client.directory, node, keys)

    def _holder(self, peer: Peer) -> _Holder:
        holder = self.holders.get(peer.id)
        if holder is None:
            holder = self.holders[peer.id] = _Holder()
            self._client.loop.spawn(self._watch, peer, holder.watch)
        return holder

    async def _watch(self, peer: Peer, scope: trio.CancelScope) -> None:
        with scope:
            await trio.sleep(_WATCH_DELAY_SECONDS)
            await self._client.directory.peer_death(peer)
        if not scope.cancel_called:
            with self._client.guard:
                del self.holders[peer.id]

    def _on_drop(self, tracker: Tracker) -> None:
        # This runs anywhere, even under the guard.
        self._dropped.append(tracker)
        self._bell.ring()

    async def _process_drops(self) -> None:
        while True:
            await self._bell.wait()
            self._release_dropped()
            await trio.sleep(_DROP_BATCH_SECONDS)

    def _release_dropped(self) -> None:
        freed: dict[NodeRef, list[bytes]] = {}
        with self._client.guard:
            while self._dropped:
                tracker = self._dropped.popleft()
                if self.live.get(tracker.id) is tracker:
                    del self.live[tracker.id]
                if tracker.owner is not self._client.peer:
                    self._client.borrowing.changed((tracker.id, tracker.owner), None)
                if tracker.stored:
                    freed.setdefault(tracker.stored.node, []).append(tracker.stored.key)
                if tracker.on_drop:
                    tracker.on_drop()
        for node, keys in freed.items():
            self.free_stored(node, keys)
