"""What a node's workers build once and share: unpacked uploads, and installed packages.

An entry is a directory. Each worker that uses it holds a shared lock on it, so no crash can leave one pinned.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from tinyray.exceptions import RuntimeEnvSetupError

_UNUSED_KEPT = 8
_CONTENT, _READY, _LOCK = "content", "ready", "lock"


class Cache:
    def __init__(self, scratch: str, kind: str) -> None:
        self._folder = Path(scratch, kind)

    def get(self, key: str, build: Callable[[Path], object]) -> Path:
        """`build` creates the path that it is given. The result stays for as long as this process does."""
        asked_at = time.monotonic()
        entry = self._hold(hashlib.blake2b(os.fsencode(key), digest_size=8).hexdigest())
        content = entry / _CONTENT
        with open(entry / _LOCK, "a+", encoding="utf-8") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            if (entry / _READY).exists():
                return content
            lock_file.seek(0)
            failed_at, _, failure = lock_file.read().partition("\n")
            if failure and float(failed_at) > asked_at:  # that build failed while this worker waited
                raise RuntimeEnvSetupError(failure)
            shutil.rmtree(content, ignore_errors=True)  # what a killed builder may have left
            try:
                build(content)
            except BaseException as error:
                shutil.rmtree(content, ignore_errors=True)
                if isinstance(error, RuntimeEnvSetupError):
                    lock_file.truncate(0)
                    lock_file.write(f"{time.monotonic()}\n{error}")
                raise
            (entry / _READY).touch()
        return content

    def _hold(self, name: str) -> Path:
        scratch = self._folder.parent
        scratch.mkdir(0o700, exist_ok=True)
        if (found := scratch.lstat()).st_uid != os.getuid() or found.st_mode & 0o077:
            raise PermissionError(f"{scratch} is not private to this user")
        self._folder.mkdir(exist_ok=True)
        entry = self._folder / name
        with _locked(self._folder, fcntl.LOCK_EX):
            is_new = not entry.exists()
            entry.mkdir(exist_ok=True)
            os.utime(entry)
            fcntl.flock(held := os.open(entry, os.O_RDONLY), fcntl.LOCK_SH)
            os.set_inheritable(held, True)  # the worker may yet start again as another interpreter
            if is_new:
                self._drop_unused()
        return entry

    def _drop_unused(self) -> None:
        kept = 0
        for entry in sorted(self._folder.iterdir(), key=os.path.getmtime, reverse=True):
            with contextlib.suppress(BlockingIOError), _locked(entry, fcntl.LOCK_EX | fcntl.LOCK_NB):
                if kept < _UNUSED_KEPT and (entry / _READY).exists():
                    kept += 1
                else:
                    (entry / _READY).unlink(missing_ok=True)  # first, or half an entry could look ready
                    shutil.rmtree(entry, ignore_errors=True)


@contextlib.contextmanager
def _locked(directory: Path, how: int) -> Iterator[None]:
    fd = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(fd, how)
        yield
    finally:
        os.close(fd)
