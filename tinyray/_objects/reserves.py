"""Room in the store that a process may fill by itself. It does no I/O.

A worker keeps one reserve for when its raylet does not answer. And a process that stores many objects in a
burst gets another for a moment, to save a request for each.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from tinyray._objects.allocator import PAGE, Allocator, whole_pages

_SHARE_OF_STORE = 4  # all kept reserves together take at most a quarter of what is free
_SHARE_OF_REST = 8  # and each new one an eighth of what is left of that
_BURST_OBJECTS = 32
_BURST_SHARE_OF_FREE = 32
_SMALLEST_BYTES = 4 << 20
_LARGEST_BYTES = 512 << 20


@dataclass
class _Reserve:
    offset: int
    size: int
    is_for_burst: bool
    blocks: list[tuple[int, int]] = field(default_factory=list)  # where each object starts and ends


class Reserves:
    """The allocator's `used` counts only the objects in them."""

    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator
        self._by_client: dict[str, dict[int, _Reserve]] = {}
        self._lent_bytes = 0

    def __bool__(self) -> bool:
        return any(self._by_client.values())

    def lend(self, client_id: str, pin: int, object_bytes: int = 0) -> tuple[int, int] | None:
        """Its offset and size. None if the store has too little to spare. `object_bytes` is for a burst."""
        if not (reserve := self._by_client.get(client_id, {}).get(pin)):
            if not (room := self._room_for_burst(object_bytes) if object_bytes else self._room_to_keep()):
                return None
            reserve = self._by_client.setdefault(client_id, {})[pin] = _Reserve(*room, object_bytes > 0)
            self._allocator.used -= reserve.size
            self._lent_bytes += 0 if reserve.is_for_burst else reserve.size
        return reserve.offset, reserve.size

    def _room_to_keep(self) -> tuple[int, int] | None:
        allocator = self._allocator
        rest = (allocator.capacity - allocator.used) // _SHARE_OF_STORE - self._lent_bytes
        size = min(rest // _SHARE_OF_REST, _LARGEST_BYTES) // PAGE * PAGE
        offset = allocator.allocate_at_top(size) if size >= _SMALLEST_BYTES else None
        return None if offset is None else (offset, size)

    def _room_for_burst(self, object_bytes: int) -> tuple[int, int] | None:
        """Where the objects would have gone one by one, so that it touches no more pages than they would."""
        allocator, each = self._allocator, whole_pages(object_bytes)
        spare = (allocator.capacity - allocator.used) // _BURST_SHARE_OF_FREE
        count = min(spare // each, _BURST_OBJECTS)
        if count <= 1 or spare < _SMALLEST_BYTES:
            return None
        return allocator.allocate_up_to(each, count * each)

    def take_out(self, client_id: str, pin: int, offset: int, size: int) -> bool:
        """An object's block, which will go back to the allocator like any other."""
        if reserve := self._by_client.get(client_id, {}).get(pin):
            reserve.blocks.append((offset, offset + whole_pages(size)))
            self._allocator.used += whole_pages(size)
        return reserve is not None

    def give_back(self, client_id: str, pin: int) -> None:
        if reserve := self._by_client.get(client_id, {}).pop(pin, None):
            self._lent_bytes -= 0 if reserve.is_for_burst else reserve.size
            start, end = reserve.offset, reserve.offset + reserve.size
            for block_start, block_end in [*sorted(reserve.blocks), (end, end)]:
                if block_start > start:
                    self._allocator.used += block_start - start
                    self._allocator.release(start, block_start - start)
                start = block_end

    def give_back_all(self, client_id: str) -> None:
        for pin in list(self._by_client.get(client_id, ())):
            self.give_back(client_id, pin)
        self._by_client.pop(client_id, None)
