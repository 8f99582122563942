"""The borrower's half of reference counting: it keeps each owner told of what this process holds.

Only the difference since the last update is sent, so a ref that comes and goes quickly costs nothing.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import trio

from tinyray._core_worker.ref import Ref
from tinyray._model.members import NOBODY, Peer
from tinyray._model.payloads import RefName
from tinyray._wire import messages as m
from tinyray._wire.waits import Changes

if TYPE_CHECKING:
    from tinyray._core_worker.client import Client

_BATCH_SECONDS = 0.01


@dataclass
class _Account:
    owner: Peer
    recorded: dict[bytes, None] = field(default_factory=dict)
    changed: dict[bytes, Ref | None] = field(default_factory=dict)  # with what pins each meanwhile
    repaid: list[int] = field(default_factory=list)
    is_updating: bool = False
    urgent: trio.Event = field(default_factory=trio.Event)


class Borrowing:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._accounts: dict[str, _Account] = {}
        self._sequence = itertools.count(1)
        self._changes = Changes()

    def changed(self, name: RefName, via: Ref | None) -> None:
        """A borrowed ref came or went. The caller holds the guard."""
        object_id, owner = name
        if owner.id != NOBODY.id:
            changed = self._open(owner).changed
            changed[object_id] = via or changed.get(object_id)

    def unrecorded(self, names: Iterable[RefName]) -> list[_Account]:
        """The owners who do not yet know that this process holds one of these."""
        with self._client.guard:
            return [
                account
                for object_id, owner in names
                if (account := self._accounts.get(owner.id))
                and object_id not in account.recorded
                and self._client.ownership.find(object_id)
            ]

    async def record(self, names: Sequence[RefName]) -> None:
        while accounts := self.unrecorded(names):
            for account in accounts:
                account.urgent.set()
            await self._changes.next()

    async def repay(self, lender: Peer, loan: int, names: Sequence[RefName]) -> None:
        await self.record(names)
        with self._client.guard:
            self._open(lender).repaid.append(loan)

    def _open(self, owner: Peer) -> _Account:
        account = self._accounts.get(owner.id)
        if account is None:
            account = self._accounts[owner.id] = _Account(owner)
        if not account.is_updating:
            account.is_updating = True
            self._client.loop.spawn(self._update_until_even, account)
        return account

    async def _update_until_even(self, account: _Account) -> None:
        while True:
            with trio.move_on_after(_BATCH_SECONDS):
                await account.urgent.wait()
            account.urgent = trio.Event()
            await self._update(account)
            self._changes.notify()
            with self._client.guard:
                if not account.changed and not account.repaid:
                    account.is_updating = False
                    if not account.recorded:
                        del self._accounts[account.owner.id]
                    return

    async def _update(self, account: _Account) -> None:
        client = self._client
        with client.guard:
            changed, account.changed = account.changed, {}
            repaid, account.repaid = tuple(account.repaid), []
            held = {object_id: client.ownership.find(object_id) is not None for object_id in changed}
            added = tuple(id_ for id_ in changed if held[id_] and id_ not in account.recorded)
            removed = tuple(id_ for id_ in changed if not held[id_] and id_ in account.recorded)
            for object_id in removed:
                del account.recorded[object_id]
        if added or removed or repaid:
            update = m.UpdateHolds(client.peer, next(self._sequence), added, removed, repaid)
            await client.directory.tell_peer(account.owner, update)
            account.recorded.update(dict.fromkeys(added))
