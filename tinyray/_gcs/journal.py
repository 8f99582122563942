"""How the GCS's tables reach storage.

A part changes its own state, `put`s the row at once, and awaits `saved` before it answers or acts on the
change. All that is put between two checkpoints is stored together or not at all.

A row that storage refused would hold up every later one. So before a part takes in a user's data, it has the
journal `admit` that, and only the head's own small records are put without asking.
"""

from __future__ import annotations

import logging
from contextlib import AbstractContextManager
from typing import Generic, TypeVar

import trio

from tinyray._gcs.storage.format import Row, pack
from tinyray._gcs.storage.interface import Stamp, Storage, StorageUnreachable
from tinyray._wire.waits import Changes
from tinyray.exceptions import StorageUnavailableError

V = TypeVar("V")

RENEWAL_SECONDS = 0.5

SMALL_BYTES = 1 << 16

_RETRY_SECONDS = 0.1
_PATIENCE_SECONDS = 5
_SLOWEST_BYTES_PER_SECOND = 2**20

logger = logging.getLogger("tinyray")


class Journal:
    """Without a `storage` the parts' own state is all there is, and the tables cost nothing."""

    def __init__(
        self, storage: Storage | None = None, epoch: int = 1, rows: dict[str, Row] | None = None
    ) -> None:
        self.epoch = epoch
        self.superseded = trio.Event()  # by a newer head; nothing is saved from then on
        self.is_durable = storage is not None
        self.rows = dict(sorted((rows or {}).items(), key=lambda item: item[1].rank))
        self._storage = storage
        self._serial = self._saved_serial = max((row.rank for row in self.rows.values()), default=0)
        self._unsaved: dict[str, int] = {}  # the serial of each key's last change
        self._stamp = self._confirmed = Stamp(epoch, 0)
        self._outage = ""
        self._admitted_bytes = 0  # and not yet written
        self._storage_lock = trio.Lock()  # a storage takes one call at a time
        self._work = Changes()
        self._progress = Changes()

    def table(self, name: str, limit: int | None = None) -> Table[V]:
        return Table(self, name, limit)

    def change(self, key: str, value: object) -> None:
        """None deletes."""
        self._serial = self._unsaved[key] = self._serial + 1
        if value is None:
            del self.rows[key]
        else:
            self.rows[key] = Row(self.rows[key].rank if key in self.rows else self._serial, value)
        self._work.notify()

    async def saved(self, key: str | None = None) -> None:
        """Wait for the last change to this key, or for every change so far."""
        serial = self._serial if key is None else self._unsaved.get(key, 0)
        while self._saved_serial < serial:
            await self._progress.next()

    async def admit(self, what: str, size: int) -> None:
        """Raise if storage has no room. Other handlers run meanwhile, so call it before reading any state."""
        while self._storage and not (self._outage and size < SMALL_BYTES):
            try:
                shortage = await self._shortage(size)
            except (StorageUnreachable, trio.TooSlowError):
                await trio.sleep(_RETRY_SECONDS)
                continue
            if shortage:
                raise StorageUnavailableError(
                    f"the head's storage has no room for {what} ({size:,} bytes), "
                    f"and nothing was changed: {shortage}"
                )
            self._admitted_bytes += size
            return

    async def trouble(self) -> str:
        """For a person to read. Empty if all is well."""
        try:
            if not self._outage and self._storage and (shortage := await self._shortage(SMALL_BYTES)):
                return f"Storage is full, so uploads, new actors and new keys fail: {shortage}"
        except (StorageUnreachable, trio.TooSlowError) as error:
            return f"Storage is unreachable, so changes wait: {_reason(error)}"
        return self._outage and f"Storage is unreachable, so changes wait: {self._outage}"

    async def _shortage(self, size: int) -> str:
        assert self._storage is not None
        async with self._storage_lock:
            with _deadline_for(size := size + self._admitted_bytes):
                return await self._storage.shortage(size)

    async def outage(self) -> str:
        """Wait until storage is unreachable, and say why it is."""
        await self._progress.until(lambda: self._outage)
        return self._outage

    async def keep_writing(self) -> None:
        """Each write, even an empty one, also shows other heads that this one is alive."""
        while not self.superseded.is_set():
            with trio.move_on_after(RENEWAL_SECONDS):
                await self._work.until(lambda: self._unsaved)
            try:
                async with self._storage_lock:
                    await self._write()
            except (StorageUnreachable, trio.TooSlowError) as error:
                reason = _reason(error)
                if not self._outage:
                    logger.warning("changes wait, because storage is unreachable: %s", reason)
                self._outage = reason
                self._progress.notify()
                await trio.sleep(_RETRY_SECONDS)

    async def _write(self) -> None:
        assert self._storage is not None
        serial = self._serial
        changes = {key: pack(key, self.rows[key]) if key in self.rows else None for key in self._unsaved}
        size = sum(len(data) for data in changes.values() if data)
        stamp = self._stamp = Stamp(self.epoch, self._stamp.sequence + 1)
        with _deadline_for(size):
            before = await self._storage.write(stamp, changes)
        if before >= stamp:
            self.superseded.set()
        elif before < self._confirmed:
            await self._rewrite_everything()
        else:
            if self._outage:
                logger.warning("storage is reachable again")
            self._confirmed, self._saved_serial, self._outage = stamp, serial, ""
            self._admitted_bytes = 0
            self._unsaved = {key: last for key, last in self._unsaved.items() if last > serial}
            self._progress.notify()

    async def _rewrite_everything(self) -> None:
        """Storage has lost writes, as a Redis does that restarts without persistence."""
        assert self._storage is not None
        logger.warning("storage has lost writes that it had confirmed, so everything is written again")
        self._serial += 1
        self._unsaved = dict.fromkeys((*self._unsaved, *self.rows), self._serial)
        while True:
            with trio.move_on_after(_PATIENCE_SECONDS * 10):
                try:
                    stale = await self._storage.load()
                    break
                except StorageUnreachable:
                    await trio.sleep(_RETRY_SECONDS)
        self._unsaved = dict.fromkeys(stale, self._serial) | self._unsaved
        self._confirmed = Stamp()


def _deadline_for(size: int) -> AbstractContextManager[object]:
    return trio.fail_after(_PATIENCE_SECONDS + size / _SLOWEST_BYTES_PER_SECOND)


def _reason(error: Exception) -> str:
    return str(error) or "it does not answer"


class Table(Generic[V]):
    """Values are immutable, never None, and fit in a frame. With a `limit`, the oldest rows are dropped."""

    def __init__(self, journal: Journal, name: str, limit: int | None) -> None:
        self._journal = journal
        self._prefix = f"{name}/"
        self._limit = limit
        self._keys = dict.fromkeys(self.stored())

    def stored(self) -> dict[str, V]:
        """For a part that starts: what earlier heads left, oldest first."""
        rows = self._journal.rows.items()
        prefix = self._prefix
        return {key.removeprefix(prefix): row.value for key, row in rows if key.startswith(prefix)}

    def put(self, key: str, value: V) -> None:
        if self._journal.is_durable:
            self._journal.change(self._prefix + key, value)
            self._keys[key] = None
            if self._limit and len(self._keys) > self._limit:
                self.delete(next(iter(self._keys)))

    def delete(self, key: str) -> None:
        if key in self._keys:
            del self._keys[key]
            self._journal.change(self._prefix + key, None)

    async def saved(self, key: str) -> None:
        """It returns at once if the row is stored, and waits for as long as storage is unreachable."""
        await self._journal.saved(self._prefix + key)
