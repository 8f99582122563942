"""Storage that lasts as long as this object does, for heads that follow each other in one process."""

from collections.abc import Mapping

from tinyray._gcs.storage.interface import Stamp


class MemoryStorage:
    def __init__(self) -> None:
        self._stamp = Stamp()
        self._records: dict[str, bytes] = {}

    async def stamp(self) -> Stamp:
        return self._stamp

    async def load(self) -> dict[str, bytes]:
        return dict(self._records)

    async def shortage(self, size: int) -> str:
        return ""

    async def write(self, stamp: Stamp, changes: Mapping[str, bytes | None]) -> Stamp:
        before = self._stamp
        if stamp > before:
            self._stamp = stamp
            for key, value in changes.items():
                if value is None:
                    self._records.pop(key, None)
                else:
                    self._records[key] = value
        return before
