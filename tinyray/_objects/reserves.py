"""Room in the store that a worker may fill by itself, for when its raylet does not answer. It does no I/O."""

from __future__ import annotations

from dataclasses import dataclass, field

from tinyray._objects.allocator import PAGE, Allocator, whole_pages

_SHARE_OF_STORE = 4  # all reserves together take at most this fraction, less what live objects take
_SHARE_OF_REST = 8
_SMALLEST_BYTES = 4 << 20
_LARGEST_BYTES = 512 << 20


@dataclass
class _Reserve:
    offset: int
    size: int
    blocks: list[tuple[int, int]] = field(default_factory=list)  # where each object starts and ends


class Reserves:
    """The allocator's `used` counts only the objects in them."""

    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator
        self._by_client: dict[str, dict[int, _Reserve]] = {}
        self._lent_bytes = 0

    def lend(self, client_id: str, pin: int) -> tuple[int, int] | None:
        """Its offset and size. None if the store has too little to spare."""
        allocator = self._allocator
        if not (reserve := self._by_client.get(client_id, {}).get(pin)):
            rest = (
                allocator.capacity // _SHARE_OF_STORE - self._lent_bytes - allocator.used // _SHARE_OF_STORE
            )
            size = min(rest // _SHARE_OF_REST, _LARGEST_BYTES) // PAGE * PAGE
            if size < _SMALLEST_BYTES or (offset := allocator.allocate_at_top(size)) is None:
                return None
            allocator.used -= size
            self._lent_bytes += size
            reserve = self._by_client.setdefault(client_id, {})[pin] = _Reserve(offset, size)
        return reserve.offset, reserve.size

    def take_out(self, client_id: str, pin: int, offset: int, size: int) -> bool:
        """An object's block, which will go back to the allocator like any other."""
        if reserve := self._by_client.get(client_id, {}).get(pin):
            reserve.blocks.append((offset, offset + whole_pages(size)))
            self._allocator.used += whole_pages(size)
        return reserve is not None

    def give_back(self, client_id: str, pin: int) -> None:
        if reserve := self._by_client.get(client_id, {}).pop(pin, None):
            self._lent_bytes -= reserve.size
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
