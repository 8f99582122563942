"""Keeps the latest output of a node's workers, the dead ones too, in files or in memory.

A worker's log is two segments. When the newer is full the older is dropped, so the latest output is always
there. Offsets count from the worker's first byte, which lets a reader tell how much it has missed.
"""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from tinyray._raylet.workers import Worker
from tinyray._wire import messages as m
from tinyray._wire.rpc import Handlers

_MOST_DEAD_WORKERS = 2000
_CHUNK_BYTES = 1 << 20

logger = logging.getLogger("tinyray")


class Segments(Protocol):
    """Named runs of bytes. Any method may raise `OSError`."""

    segment_bytes: int
    total_bytes: int

    def write(self, name: str, offset: int, data: bytes) -> None: ...
    def read(self, name: str, offset: int, size: int) -> bytes: ...
    def rename(self, name: str, new_name: str) -> None: ...
    def remove(self, name: str) -> None: ...


class MemorySegments:
    """For a cluster inside a script, which leaves nothing on disk."""

    segment_bytes = 512 << 10
    total_bytes = 16 << 20

    def __init__(self) -> None:
        self._segments: dict[str, bytearray] = {}

    def write(self, name: str, offset: int, data: bytes) -> None:
        self._segments.setdefault(name, bytearray())[offset:] = data

    def read(self, name: str, offset: int, size: int) -> bytes:
        return bytes(self._segments[name][offset : offset + size])

    def rename(self, name: str, new_name: str) -> None:
        self._segments[new_name] = self._segments.pop(name)

    def remove(self, name: str) -> None:
        self._segments.pop(name, None)


class FileSegments:
    """It holds no file open, since a node may have thousands of workers."""

    segment_bytes = 4 << 20
    total_bytes = 256 << 20

    def __init__(self, folder: Callable[[], Path]) -> None:
        self._folder = folder

    def write(self, name: str, offset: int, data: bytes) -> None:
        with open(os.open(self._folder() / name, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.seek(offset)
            file.write(data)

    def read(self, name: str, offset: int, size: int) -> bytes:
        with open(self._folder() / name, "rb") as file:
            return os.pread(file.fileno(), size, offset)

    def rename(self, name: str, new_name: str) -> None:
        with contextlib.suppress(FileNotFoundError):  # somebody has cleaned up
            (self._folder() / name).replace(self._folder() / new_name)

    def remove(self, name: str) -> None:
        (self._folder() / name).unlink(missing_ok=True)


@dataclass
class _Log:
    row: m.Row
    name: str
    start: int = 0  # of the older segment
    middle: int = 0  # where the newer begins
    end: int = 0


class WorkerLogs:
    def __init__(self, segments: Segments | None = None) -> None:
        self._segments = segments or MemorySegments()
        self._logs: dict[str, _Log] = {}  # by worker, from its first output on
        self._dead: dict[str, None] = {}
        self._bytes = 0
        self._has_warned = False

    def handlers(self) -> Handlers:
        return {m.ReadLog: self._read}

    def rows(self) -> list[m.Row]:
        return [log.row | {"bytes": log.end} for log in self._logs.values()]

    def append(self, worker: Worker, text: str) -> None:
        log = self._logs.get(worker.id) or self._open(worker)
        log.row["actor_id"], log.row["incarnation"] = worker.actor or (None, 0)
        log.row["pid"] = worker.peer and worker.peer.pid
        data = text.encode()[-self._segments.segment_bytes :]
        try:
            if log.end - log.middle + len(data) > self._segments.segment_bytes:
                self._rotate(log)
            self._segments.write(log.name, log.end - log.middle, data)
            log.end += len(data)
            self._bytes += len(data)
            self._trim()
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                logger.warning("this node cannot keep all of its workers' output: %s", error)

    def close(self, worker_id: str) -> None:
        if worker_id in self._logs:
            self._dead[worker_id] = None
            with contextlib.suppress(OSError):
                self._trim()

    def _open(self, worker: Worker) -> _Log:
        row = {"worker_id": worker.id, "job_id": worker.job.origin}
        name = f"worker-{worker.id}" + (f"-actor-{worker.actor[0]}" if worker.actor else "")
        log = self._logs[worker.id] = _Log(row, f"{name}-pid-{worker.peer and worker.peer.pid}.log")
        return log

    def _rotate(self, log: _Log) -> None:
        if log.end > log.middle:
            self._segments.rename(log.name, f"{log.name}.1")
        else:
            self._segments.remove(f"{log.name}.1")
        self._bytes -= log.middle - log.start
        log.start, log.middle = log.middle, log.end

    def _trim(self) -> None:
        """Drop dead workers' logs, the oldest first, and then the older half of the largest log."""
        while self._bytes > self._segments.total_bytes or len(self._dead) > _MOST_DEAD_WORKERS:
            if self._dead:
                del self._dead[worker_id := next(iter(self._dead))]
                log = self._logs.pop(worker_id)
                self._bytes -= log.end - log.start
                self._segments.remove(log.name)
                self._segments.remove(f"{log.name}.1")
            else:
                self._rotate(max(self._logs.values(), key=lambda log: log.end - log.start))

    def _read(self, request: m.ReadLog) -> m.LogChunk:
        log = self._logs.get(request.worker_id)
        if log is None:
            return m.LogChunk(request.offset, b"")
        offset = max(log.start, request.offset)
        is_older = offset < log.middle
        name, start, end = (
            (f"{log.name}.1", log.start, log.middle) if is_older else (log.name, log.middle, log.end)
        )
        if offset >= end:
            return m.LogChunk(offset, b"")
        try:
            data = self._segments.read(name, offset - start, min(end - offset, _CHUNK_BYTES))
        except OSError:
            data = b""
        return m.LogChunk(offset, data) if data else self._read(request.replace(offset=end))
