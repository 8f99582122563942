"""Counts who holds each object, in this process and in others.

One rule keeps an object alive on its way from process to process: the sender pins a ref until the
receiver acknowledges or dies, and the receiver acknowledges only once the owner has recorded it. For
arguments the acknowledgement is the task's reply. For results it is part of an `UpdateHolds`.
To pin a ref is simply to hold it. A ref that never leaves its process is in none of these tables.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import trio

from tinyray._boundary import commit
from tinyray._core_worker.borrowing import Borrowing
from tinyray._core_worker.ref import Ref, RefHolder, Tracker, make_ref
from tinyray._core_worker.threads import Finalizers
from tinyray._model.members import NodeRef, Peer
from tinyray._model.payloads import RefName
from tinyray._model.recent import Recent
from tinyray._objects.serialization import dump_error
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory
from tinyray._wire.loop import Loop
from tinyray.exceptions import ObjectLostError

_WATCH_DELAY_SECONDS = 0.1


@dataclass
class _Borrower:
    refs: dict[bytes, Ref] = field(default_factory=dict)
    replies: dict[int, tuple[int, list[Ref]]] = field(default_factory=dict)  # with each one's link number
    watch: trio.CancelScope = field(default_factory=trio.CancelScope)


class ReferenceCounter:
    def __init__(
        self,
        holder: RefHolder,
        peer: Peer,
        loop: Loop,
        directory: Directory,
        finalizers: Finalizers,
        free_stored: Callable[[NodeRef, Iterable[bytes]], None],
    ) -> None:
        self.live: dict[bytes, Tracker] = {}
        self.borrowers: dict[str, _Borrower] = {}
        self.pinned_for_good: dict[Ref, None] = {}
        self.borrowing = Borrowing(peer, loop, directory, self.find)
        self.free_stored = free_stored
        self._holder = holder
        self._peer = peer
        self._loop = loop
        self._directory = directory
        self._finalizers = finalizers
        self._sequences: Recent[str, int] = Recent()
        self._last_closed_links: Recent[str, int] = Recent()  # of each caller
        self._last_borrowed = b""
        self._reply_numbers = itertools.count(1)

    def owned_ref(self, object_id: bytes) -> Ref:
        """It needs no commit, and nor does `find`."""
        return make_ref(self._holder, object_id, self._peer)

    def find(self, object_id: bytes) -> Ref | None:
        tracker = self.live.get(object_id)
        return tracker() if tracker else None

    def track(self, ref: Ref) -> Tracker:
        if ref._tracker is None:
            tracker = self._finalizers.watch(ref, self._release, Tracker)
            tracker.id, tracker.owner = ref._id, ref._owner
            tracker.next_id = b""
            tracker.stored = tracker.lineage = tracker.on_drop = None
            ref._tracker = self.live[ref._id] = tracker
        return ref._tracker

    def adopt(self, name: RefName, via: Ref | None = None) -> Ref:
        """This process's ref of that name. `via` pins it, and is held until the owner has recorded us."""
        object_id, owner = name
        ref = self.find(object_id)
        if ref is None and owner.id == self._peer.id:
            ref = self.owned_ref(object_id)
            ref._payload = dump_error(ObjectLostError("the object was freed: every holder let go or died"))
        elif ref is None:
            ref = make_ref(self._holder, object_id, owner)
            self.track(ref)
            self.borrowing.changed(name, via)
            if previous := self.live.get(self._last_borrowed):
                previous.next_id = object_id
            self._last_borrowed = object_id
        return ref

    def borrowed_after(self, ref: Ref) -> Iterator[Ref]:
        """The refs of the same owner that came next, as in one list. Each is given only once."""
        while tracker := ref._tracker:
            next_id, tracker.next_id = tracker.next_id, b""
            if (found := self.find(next_id)) is None or found._owner.id != ref._owner.id:
                return
            yield (ref := found)

    def pin_reply(self, caller: Peer, link_number: int, refs: list[Ref]) -> int:
        """Pin the refs in a reply until its caller acknowledges the number, closes the link, or dies."""
        if not refs or link_number <= self._last_closed_links.get(caller.id, 0):
            return 0
        number = next(self._reply_numbers)
        self._borrower(caller).replies[number] = link_number, refs
        return number

    def on_update(self, request: m.UpdateHolds) -> None:
        peer = request.holder
        if request.sequence <= self._sequences.get(peer.id, 0):
            return
        self._sequences[peer.id] = request.sequence
        borrower = self._borrower(peer)
        for object_id in request.added:
            if ref := self.find(object_id):
                borrower.refs[object_id] = ref
        for object_id in request.removed:
            borrower.refs.pop(object_id, None)
        for number in request.acknowledged:
            borrower.replies.pop(number, None)
        self._forget_if_empty(peer.id)

    def on_link_closed(self, request: m.UnpinReplies) -> None:
        caller_id = request.caller_id
        last = max(request.link_number, self._last_closed_links.get(caller_id, 0))
        self._last_closed_links[caller_id] = last
        if borrower := self.borrowers.get(caller_id):
            borrower.replies = {number: pin for number, pin in borrower.replies.items() if pin[0] > last}
            self._forget_if_empty(caller_id)

    def _borrower(self, peer: Peer) -> _Borrower:
        borrower = self.borrowers.get(peer.id)
        if borrower is None:
            borrower = self.borrowers[peer.id] = _Borrower()
            self._loop.spawn(self._watch, peer, borrower.watch)
        return borrower

    def _forget_if_empty(self, peer_id: str) -> None:
        borrower = self.borrowers[peer_id]
        if not borrower.refs and not borrower.replies:
            self.borrowers.pop(peer_id).watch.cancel()

    async def _watch(self, peer: Peer, scope: trio.CancelScope) -> None:
        with scope:
            await trio.sleep(_WATCH_DELAY_SECONDS)
            await self._directory.peer_death(peer)
        if not scope.cancel_called:
            with commit:
                del self.borrowers[peer.id]

    def _release(self, tracker: Tracker) -> None:
        if self.live.get(tracker.id) is tracker:
            del self.live[tracker.id]
        if tracker.owner is not self._peer:
            self.borrowing.changed((tracker.id, tracker.owner), None)
        if tracker.stored:
            self.free_stored(tracker.stored.node, [tracker.stored.key])
        if tracker.on_drop:
            tracker.on_drop()
