"""The borrower's half of reference counting: it keeps each owner told of what this process holds.

Only the difference since the last update is sent, so a ref that comes and goes quickly costs nothing.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import trio

from tinyray._boundary import commit
from tinyray._core_worker.ref import Ref
from tinyray._model.members import NOBODY, Peer
from tinyray._model.payloads import RefName
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory
from tinyray._wire.loop import Loop
from tinyray._wire.waits import Changes

_BATCH_SECONDS = 0.01


@dataclass
class _Owner:
    """What one owner knows, and what it has yet to be told."""

    peer: Peer
    recorded: dict[bytes, None] = field(default_factory=dict)
    changed: dict[bytes, Ref | None] = field(default_factory=dict)  # each with the ref that pins it till then
    acknowledged: list[int] = field(default_factory=list)
    is_updating: bool = False
    urgent: trio.Event = field(default_factory=trio.Event)


class Borrowing:
    def __init__(
        self, peer: Peer, loop: Loop, directory: Directory, find: Callable[[bytes], Ref | None]
    ) -> None:
        self._peer = peer
        self._loop = loop
        self._directory = directory
        self._find = find
        self._owners: dict[str, _Owner] = {}
        self._sequence = itertools.count(1)
        self._changes = Changes()

    def changed(self, name: RefName, via: Ref | None) -> None:
        """A borrowed ref came or went."""
        object_id, owner = name
        if owner.id != NOBODY.id:
            changed = self._schedule_update(owner).changed
            changed[object_id] = via or changed.get(object_id)

    def unrecorded(self, names: Iterable[RefName]) -> list[_Owner]:
        """The owners who do not yet know that this process holds one of these. It makes a commit."""
        with commit:
            return [
                known
                for object_id, owner in names
                if (known := self._owners.get(owner.id))
                and object_id not in known.recorded
                and self._find(object_id)
            ]

    async def record(self, names: Sequence[RefName]) -> None:
        while owners := self.unrecorded(names):
            for known in owners:
                known.urgent.set()
            await self._changes.next()

    async def acknowledge(self, worker: Peer, reply_number: int, names: Sequence[RefName]) -> None:
        await self.record(names)
        with commit:
            self._schedule_update(worker).acknowledged.append(reply_number)

    def _schedule_update(self, owner: Peer) -> _Owner:
        known = self._owners.get(owner.id)
        if known is None:
            known = self._owners[owner.id] = _Owner(owner)
        if not known.is_updating:
            known.is_updating = True
            self._loop.spawn(self._keep_updating, known)
        return known

    async def _keep_updating(self, known: _Owner) -> None:
        while True:
            with trio.move_on_after(_BATCH_SECONDS):
                await known.urgent.wait()
            known.urgent = trio.Event()
            await self._update(known)
            self._changes.notify()
            with commit:
                if not known.changed and not known.acknowledged:
                    known.is_updating = False
                    if not known.recorded:
                        del self._owners[known.peer.id]
                    return

    async def _update(self, known: _Owner) -> None:
        with commit:
            changed, known.changed = known.changed, {}
            acknowledged, known.acknowledged = tuple(known.acknowledged), []
            held = {object_id: self._find(object_id) is not None for object_id in changed}
            added = tuple(id_ for id_ in changed if held[id_] and id_ not in known.recorded)
            removed = tuple(id_ for id_ in changed if not held[id_] and id_ in known.recorded)
            for object_id in removed:
                del known.recorded[object_id]
        if added or removed or acknowledged:
            update = m.UpdateHolds(self._peer, next(self._sequence), added, removed, acknowledged)
            await self._directory.tell_peer(known.peer, update)
            known.recorded.update(dict.fromkeys(added))
