"""How a head gets the sole right to a namespace of storage.

The lease needs no shared clock: a live head writes twice a second, and a new one watches the stamp.
"""

from __future__ import annotations

from collections.abc import Awaitable
from typing import TypeVar

import trio

from tinyray._gcs.journal import RENEWAL_SECONDS, Journal
from tinyray._gcs.storage.format import Row, unpack
from tinyray._gcs.storage.interface import Stamp, Storage, StorageError, StorageLoading, StorageUnreachable

T = TypeVar("T")

LEASE_SECONDS = 6 * RENEWAL_SECONDS

_LOOKS = 12
_ANSWER_SECONDS = 5
_LOAD_SECONDS = 60


class HeadIsAlive(StorageError):
    def __init__(self) -> None:
        super().__init__("another head is alive on this storage namespace: stop it, or use another namespace")


async def take_over(storage: Storage) -> Journal:
    """Give the journal to a `Gcs` without delay. Any refusal is a `StorageError`."""
    seen = await _first_stamp(storage)
    rows = await _load(storage)  # before the first write, so that a refusal changes nothing
    for _ in range(_LOOKS if seen.epoch else 0):
        await trio.sleep(LEASE_SECONDS / _LOOKS)
        if await _within(_ANSWER_SECONDS, storage.stamp()) != seen:
            raise HeadIsAlive
    claim = Stamp(seen.epoch + 1, 0)
    before = await _within(_ANSWER_SECONDS, storage.write(claim, {}))
    if before >= claim:
        raise HeadIsAlive
    if before != seen:  # the old head woke at the last moment, and is now shut out
        rows = await _load(storage)
    return Journal(storage, claim.epoch, rows)


async def _first_stamp(storage: Storage) -> Stamp:
    """A head and its Redis often start together."""
    give_up = trio.current_time() + _LOAD_SECONDS
    while True:
        try:
            return await _within(_ANSWER_SECONDS, storage.stamp())
        except StorageLoading as error:
            if trio.current_time() > give_up:
                raise StorageLoading(f"{error}, still after {_LOAD_SECONDS} s") from None
        await trio.sleep(RENEWAL_SECONDS)


async def _load(storage: Storage) -> dict[str, Row]:
    records = await _within(_LOAD_SECONDS, storage.load())
    return {key: unpack(key, records[key]) for key in sorted(records)}


async def _within(seconds: float, answer: Awaitable[T]) -> T:
    with trio.move_on_after(seconds):
        return await answer
    raise StorageUnreachable(f"storage did not answer within {seconds} s")
