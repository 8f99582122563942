"""Storage in an SQLite file. Every write is synced to disk, on a thread."""

from __future__ import annotations

import errno
import os
import sqlite3
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

import trio

from tinyray._gcs.storage.interface import Stamp, StorageError, StorageUnreachable
from tinyray._process import machine, mapping
from tinyray._wire.loop import Loop

T = TypeVar("T")

_BUSY_SECONDS = 2
_SPARE_BYTES = 1 << 20  # for the head's own records, and for deleting
_SHRINK = "PRAGMA incremental_vacuum(64); PRAGMA wal_checkpoint(PASSIVE)"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)

# The log is kept short, and a deletion does not write as much as it frees, so that both fit on a full disk.
_SETUP = """
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA wal_autocheckpoint = 100;
PRAGMA journal_size_limit = 1048576;
PRAGMA secure_delete = FAST;
CREATE TABLE IF NOT EXISTS tinyray_stamps (namespace TEXT PRIMARY KEY, epoch INTEGER, sequence INTEGER);
CREATE TABLE IF NOT EXISTS tinyray_records (
    namespace TEXT, key TEXT, value BLOB, PRIMARY KEY (namespace, key)
);
"""


class SqliteStorage:
    def __init__(self, loop: Loop, path: str, namespace: str) -> None:
        self._path = path
        self._namespace = namespace
        self._database: sqlite3.Connection | None = None
        self._lock = threading.Lock()  # a call that was given up on may still be running
        loop.defer(self._close)

    async def stamp(self) -> Stamp:
        return await self._run(self._stamp)

    async def load(self) -> dict[str, bytes]:
        query = "SELECT key, CAST(value AS BLOB) FROM tinyray_records WHERE namespace = ?"
        return await self._run(lambda database: dict(database.execute(query, (self._namespace,))))

    async def shortage(self, size: int) -> str:
        """New bytes go into the log and then into the file. A log that cannot be emptied stops all writes."""

        def probe(database: sqlite3.Connection) -> str:
            query = "SELECT * FROM pragma_page_size, pragma_page_count, pragma_freelist_count"
            page_bytes, pages, free_pages = database.execute(query).fetchone()
            growth = max(0, size - free_pages * page_bytes)
            if pages * page_bytes + growth + _SPARE_BYTES > machine.largest_file_bytes():
                return f"{self._path} would pass `ulimit -f`"
            try:
                with tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(self._path))) as trial:
                    wanted = min(size + growth + _SPARE_BYTES, machine.largest_file_bytes())
                    mapping.claim_room(trial.fileno(), 0, wanted)  # unlike free space, this heeds quotas
            except OSError as error:
                if error.errno in _NO_ROOM:
                    return f"{self._path}: {error.strerror}"
            return ""

        def probe_and_make_room(database: sqlite3.Connection) -> str:
            """Deleted records leave free pages in the file, which the log cannot use until it shrinks."""
            give_up = time.monotonic() + _BUSY_SECONDS / 2
            while (reason := probe(database)) and time.monotonic() < give_up:
                pages = database.execute("PRAGMA page_count").fetchone()
                database.executescript(_SHRINK)
                if database.execute("PRAGMA page_count").fetchone() == pages:
                    break
            return reason

        return await self._run(probe_and_make_room)

    async def write(self, stamp: Stamp, changes: Mapping[str, bytes | None]) -> Stamp:
        namespace = self._namespace

        def transact(database: sqlite3.Connection) -> Stamp:
            with database:
                database.execute("BEGIN IMMEDIATE")
                before = self._stamp(database)
                if stamp > before:
                    database.execute("REPLACE INTO tinyray_stamps VALUES (?, ?, ?)", (namespace, *stamp))
                    database.executemany(
                        "REPLACE INTO tinyray_records VALUES (?, ?, ?)",
                        [(namespace, key, value) for key, value in changes.items() if value is not None],
                    )
                    database.executemany(
                        "DELETE FROM tinyray_records WHERE namespace = ? AND key = ?",
                        [(namespace, key) for key, value in changes.items() if value is None],
                    )
            return before

        return await self._run(transact)

    def _stamp(self, database: sqlite3.Connection) -> Stamp:
        query = "SELECT epoch, sequence FROM tinyray_stamps WHERE namespace = ?"
        stamp = Stamp(*database.execute(query, (self._namespace,)).fetchone() or ())
        if not all(isinstance(number, int) for number in stamp):
            raise StorageError(f"{self._path}: the stamp of namespace {self._namespace} is damaged")
        return stamp

    async def _run(self, operation: Callable[[sqlite3.Connection], T]) -> T:
        def run() -> T:
            if not self._lock.acquire(timeout=_BUSY_SECONDS):
                raise StorageUnreachable(f"{self._path}: the disk does not answer")
            try:
                self._database = self._database or self._connect()
                return operation(self._database)
            except (sqlite3.Error, OSError) as error:
                raise StorageUnreachable(f"{self._path}: {error}") from None
            finally:
                self._lock.release()

        return await trio.to_thread.run_sync(run, abandon_on_cancel=True)

    def _connect(self) -> sqlite3.Connection:
        if not os.path.exists(self._path):  # it will hold code that workers run
            os.close(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600))
        database = sqlite3.connect(
            self._path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            database.executescript(_SETUP)
        except sqlite3.Error:
            database.close()
            raise
        return database

    def _close(self) -> None:
        if self._database and self._lock.acquire(timeout=_BUSY_SECONDS):
            self._database.close()
            self._lock.release()
