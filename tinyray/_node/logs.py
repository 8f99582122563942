"""The log files of node processes. A node holds a lock on its own for as long as it runs."""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
from typing import TextIO

from tinyray._wire.access import private_folder

KEPT_LOGS = 100


def open_log() -> TextIO:
    """A new one, whose lock lasts while any process has it open. Old ones that none has are removed."""
    folder = private_folder("logs")
    for path in sorted(folder.glob("[0-9]*-*-*.log"), reverse=True)[KEPT_LOGS - 1 :]:
        with contextlib.suppress(OSError), open(path, "r+") as old:
            fcntl.flock(old, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()
    log = open(folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}.log", "x")  # noqa: SIM115
    with contextlib.suppress(OSError):  # on a file system without locks, nothing is removed either
        fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
    return log
