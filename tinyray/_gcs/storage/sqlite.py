"""Storage in an SQLite file. Every write is synced to disk, on a thread."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Callable, Mapping
from typing import TypeVar

import trio

from tinyray._gcs.storage.interface import Stamp, StorageError, StorageUnreachable
from tinyray._wire.loop import Loop

T = TypeVar("T")

_BUSY_SECONDS = 2

_SETUP = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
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
