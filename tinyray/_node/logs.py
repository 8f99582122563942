"""The log files of node processes: each one's own, and a folder for its workers' output.

A node holds a lock on both for as long as it runs. Old ones that nobody holds are removed.
"""

from __future__ import annotations

import contextlib
import fcntl
import logging
import os
import shutil
import sys
import time
from pathlib import Path
from typing import TextIO

from tinyray._wire.access import private_folder

KEPT_LOGS = 100
KEPT_WORKER_FOLDERS = 10
LOG_BYTES = 4 << 20


def open_log() -> TextIO:
    """A new one, whose lock lasts while any process has it open."""
    log = open(str(_new_path(".log", KEPT_LOGS)), "a")  # noqa: SIM115
    _lock(log.fileno())
    return log


def make_worker_folder() -> Path:
    """A new one, whose lock lasts as long as this process."""
    folder = _new_path(".workers", KEPT_WORKER_FOLDERS)
    folder.mkdir(0o700)
    _lock(os.open(folder, os.O_RDONLY))
    return folder


class RotatingStderr(logging.StreamHandler):  # type: ignore[type-arg]
    """For a node whose standard error is the log at `path`.

    A full log is copied and emptied, not renamed, since the spawner writes to the same open file.
    """

    def __init__(self, path: str) -> None:
        super().__init__(sys.stderr)
        self._path = path

    def emit(self, record: logging.LogRecord) -> None:
        if os.fstat(self.stream.fileno()).st_size >= LOG_BYTES:
            with contextlib.suppress(OSError):  # on a full disk, the newer records matter more
                shutil.copyfile(self._path, f"{self._path}.1")
            os.ftruncate(self.stream.fileno(), 0)
        super().emit(record)


def _new_path(suffix: str, kept: int) -> Path:
    folder = private_folder("logs")
    for path in sorted(folder.glob(f"[0-9]*-*-*{suffix}"), reverse=True)[kept - 1 :]:
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            is_folder = path.is_dir()
            stack.callback(os.close, old := os.open(path, os.O_RDONLY if is_folder else os.O_RDWR))
            fcntl.flock(old, fcntl.LOCK_EX | fcntl.LOCK_NB)
            Path(f"{path}.1").unlink(missing_ok=True)
            (shutil.rmtree if is_folder else os.unlink)(path)
    return folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}{suffix}"


def _lock(fd: int) -> None:
    with contextlib.suppress(OSError):  # on a file system without locks, nothing is removed either
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
