"""Gives refs their values, and tells whoever listens."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Sequence

from tinyray._boundary import commit
from tinyray._core_worker.failures import mark_fetched
from tinyray._core_worker.ref import Ref
from tinyray._core_worker.reference_counter import ReferenceCounter
from tinyray._model.members import Peer
from tinyray._model.payloads import Failure, Payload, Stored, refs_in
from tinyray._objects.serialization import dump_error
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory, PeerDied
from tinyray._wire.loop import Loop
from tinyray._wire.transport import CallNetwork
from tinyray._wire.waits import Doorbell
from tinyray.exceptions import OwnerDiedError

_IDS_PER_REQUEST = 256
_REPLY_BYTES = 4 << 20
_PREFETCH_BYTES = 1024  # for each value


class Results:
    def __init__(
        self, peer: Peer, loop: Loop, directory: Directory, network: CallNetwork, references: ReferenceCounter
    ) -> None:
        self._peer = peer
        self._loop = loop
        self._directory = directory
        self._network = network
        self._references = references
        self.unasked = 0  # borrowed refs whose owner has yet to say whether they are ready
        self._to_notify: deque[Ref] = deque()  # refs whose listeners have yet to be called
        self._fetching: dict[Ref, None] = {}
        self._to_fetch: dict[Peer, list[Ref]] = {}

    def resolve(self, ref: Ref, payload: Payload) -> None:
        if type(payload) is not bytes:
            references = self._references
            is_owned = ref._owner is self._peer
            ref._nested = [references.adopt(name, via=None if is_owned else ref) for name in refs_in(payload)]
            if is_owned and isinstance(payload, Stored):
                references.track(ref).stored = payload
        ref._payload = payload
        if ref._listeners:
            # A failure can run down a long chain of tasks, so use a queue and not the stack.
            queue = self._to_notify
            queue.append(ref)
            if len(queue) == 1:
                while queue:
                    ref = queue[0]
                    listeners, ref._listeners = ref._listeners, None
                    for listener in listeners or ():
                        listener(ref)
                    queue.popleft()

    def listen(self, ref: Ref, listener: Callable[[Ref], None]) -> None:
        """For a ref that has no value yet."""
        if ref._listeners is None:
            ref._listeners = [listener]
            if ref._owner is not self._peer and ref not in self._fetching:
                self._start_fetch(ref)
        else:
            ref._listeners.append(listener)

    def unlisten(self, ref: Ref, listener: Callable[[Ref], None]) -> None:
        if ref._listeners and listener in ref._listeners:
            ref._listeners.remove(listener)

    async def any_ready(self, refs: Sequence[Ref]) -> None:
        bell = Doorbell(self._loop)

        def ring(_: Ref) -> None:
            bell.ring()

        with commit:
            if any(ref._payload is not None for ref in refs):
                return
            for ref in refs:
                self.listen(ref, ring)
            self._network.watch(+1)
        try:
            await bell.wait()
        finally:
            with commit:
                self._network.watch(-1)
                for ref in refs:
                    self.unlisten(ref, ring)

    async def payload_of(self, ref: Ref) -> Payload:
        await self.any_ready([ref])
        assert ref._payload is not None
        if isinstance(ref._payload, Failure):
            mark_fetched(ref._payload)
        return ref._payload

    async def serve(self, request: m.AwaitObjects) -> dict[bytes, Payload]:
        with commit:
            refs = [self._references.adopt((id_, self._peer)) for id_ in request.object_ids]
        if not request.at_once:
            await self.any_ready(refs)
        ready: dict[bytes, Payload] = {}
        size = 0
        for ref in refs:
            if (payload := ref._payload) is not None and size < _REPLY_BYTES:
                ready[ref._id] = payload
                size += len(payload) if isinstance(payload, bytes) else 0
                if isinstance(payload, Failure):
                    mark_fetched(payload)
        for other in filter(None, map(self._references.find, request.also)):
            if type(other._payload) is bytes and len(other._payload) <= _PREFETCH_BYTES:
                ready[other._id] = other._payload
        return ready

    def abandon(self, failure: Failure) -> None:
        for ref in list(self._fetching):
            self._fetched(ref, failure)

    def _start_fetch(self, ref: Ref) -> None:
        self._fetching[ref] = None
        self.unasked += 1
        if not self._to_fetch:
            self._loop.spawn(self._send_fetches)
        self._to_fetch.setdefault(ref._owner, []).append(ref)

    async def _send_fetches(self) -> None:
        with commit:
            batches, self._to_fetch = self._to_fetch, {}
        for owner, refs in batches.items():
            for start in range(0, len(refs), _IDS_PER_REQUEST):
                self._loop.spawn(self._fetch, owner, refs[start : start + _IDS_PER_REQUEST])

    async def _fetch(self, owner: Peer, refs: list[Ref]) -> None:
        unasked, also = len(refs), self._likely_next(refs)
        while refs:
            ids = tuple(ref._id for ref in refs)
            request = m.AwaitObjects(ids, unasked > 0, tuple(ref._id for ref in also))
            try:
                ready = await self._directory.call_peer(owner, request)
            except PeerDied:
                error = OwnerDiedError(f"the process that owned this object (pid {owner.pid}) has died")
                ready = dict.fromkeys(ids, dump_error(error))
            self._accept_answer(refs, also, ready, unasked)
            unasked = 0

    def _likely_next(self, refs: list[Ref]) -> list[Ref]:
        """A program that gets a list's refs one by one would otherwise make a round trip for each."""
        if len(refs) > 1:
            return []
        with commit:
            following = itertools.islice(self._references.borrowed_after(refs[0]), _IDS_PER_REQUEST)
            return [ref for ref in following if ref._payload is None]

    def _accept_answer(
        self, refs: list[Ref], also: list[Ref], ready: dict[bytes, Payload], asked: int
    ) -> None:
        """Leave only unanswered refs in the lists, so that `_fetch` keeps no other alive."""
        with commit:
            self.unasked -= asked
            for ref in (*refs, *also):
                if ref._id in ready:
                    self._fetched(ref, ready[ref._id])
        also.clear()
        refs[:] = [ref for ref in refs if ref._payload is None]

    def _fetched(self, ref: Ref, payload: Payload) -> None:
        if ref._payload is None:
            self._fetching.pop(ref, None)
            self.resolve(ref, payload)
