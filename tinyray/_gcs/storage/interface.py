"""What a back end provides: one namespace of byte strings, with atomic writes that are fenced by a stamp."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol


class StorageError(OSError):
    """A head cannot use this storage. The message says why, and holds no password."""


class StorageUnreachable(StorageError):
    """Trying again may work. A write that ended this way may have been applied."""


class StorageLoading(StorageUnreachable):
    """It has just started, and will answer when it has read its data."""


class Stamp(NamedTuple):
    """Each head takes a greater `epoch`, and numbers its writes. An empty namespace is at (0, 0)."""

    epoch: int = 0
    sequence: int = 0


class Storage(Protocol):
    async def stamp(self) -> Stamp:
        """That of the last write."""

    async def load(self) -> dict[str, bytes]: ...

    async def shortage(self, size: int) -> str:
        """Why it has no room for this many more bytes, or "" if it has."""

    async def write(self, stamp: Stamp, changes: Mapping[str, bytes | None]) -> Stamp:
        """Return the stamp that was there. Only if `stamp` is greater is it stored, with all the changes.

        So neither a replaced head nor a delayed write can undo anything. None deletes; no value is empty.
        A write goes through as far as it can whatever `shortage` says, or nothing could ever be deleted.
        """
