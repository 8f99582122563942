"""Hands out ranges of an arena."""

import bisect
import mmap

PAGE = mmap.PAGESIZE


def whole_pages(size: int) -> int:
    return -(-size // PAGE) * PAGE


class Allocator:
    """First fit from the low end: pages that were used before take a copy ten times quicker than new ones."""

    def __init__(self, capacity: int, spill_capacity: int = 0) -> None:
        self.capacity = capacity
        self.used = 0
        self.releases = 0
        # Starts and ends, in order. A page that is never free keeps the two regions from joining.
        self._gaps = [(0, capacity), (capacity + PAGE, capacity + max(PAGE, spill_capacity))]

    def allocate(self, size: int, *, spill: bool = False) -> int | None:
        """With `spill`, from the region on disk, which lies past `capacity`."""
        size = whole_pages(size)
        for index, (start, end) in enumerate(self._gaps):
            if end - start >= size and spill == (start > self.capacity):
                self._gaps[index : index + 1] = [(start + size, end)] if end - start > size else []
                self.used += size
                return start
        return None

    def allocate_up_to(self, least: int, most: int) -> tuple[int, int] | None:
        """An offset and a size, from the first gap in memory that has `least`. Both are whole pages."""
        for start, end in self._gaps:
            if end - start >= least and start < self.capacity:
                size = min(end - start, most)
                self.allocate(size)  # no earlier gap has even `least`, so it takes this one
                return start, size
        return None

    def allocate_at_top(self, size: int) -> int | None:
        """For room that will seldom be written. The low pages, which are quick to write, are left free."""
        index = bisect.bisect(self._gaps, (self.capacity, 0)) - 1
        start, end = self._gaps[index] if index >= 0 else (0, 0)
        if end - start <= size:
            return None
        self._gaps[index] = start, end - size
        self.used += size
        return end - size

    def release(self, start: int, size: int) -> None:
        end = start + whole_pages(size)
        self.used -= end - start
        self.releases += 1
        first = last = bisect.bisect(self._gaps, (start, end))
        if first > 0 and self._gaps[first - 1][1] == start:
            first -= 1
            start = self._gaps[first][0]
        if last < len(self._gaps) and self._gaps[last][0] == end:
            end = self._gaps[last][1]
            last += 1
        self._gaps[first:last] = [(start, end)]
