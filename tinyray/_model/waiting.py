"""Requests that wait, in one queue for each thing that they wait for: leases, groups, or other nodes.

A queue is passed over in one step while that thing is still missing. So a change costs the same whether
ten requests wait or ten thousand, and however many shapes they have.
"""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Callable, Hashable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")

Rank = tuple[int, ...]  # the lowest goes first, and no two are equal


class Queue(Generic[T]):
    def __init__(self, obstacle: Hashable, least: int) -> None:
        self.obstacle = obstacle  # None for requests that have yet to be tried
        self.least = least  # none of them is short of a smaller amount
        self.items: list[T] = []


class WaitingQueues(Generic[T]):
    def __init__(self, rank: Callable[[T], Rank]) -> None:
        self.queues: dict[tuple[Hashable, int], Queue[T]] = {}
        self._rank = rank
        self._places: dict[T, tuple[Hashable, int]] = {}

    def add(self, item: T, obstacle: Hashable = None, amount: int = 0) -> None:
        """Amounts of unlike size are kept apart, so that a small request is not sought among large ones."""
        place = self._places[item] = obstacle, amount.bit_length()
        queue = self.queues.setdefault(place, Queue(obstacle, amount))
        queue.least = min(queue.least, amount)
        bisect.insort(queue.items, item, key=self._rank)

    def discard(self, item: T) -> None:
        if place := self._places.pop(item, None):
            items = self.queues[place].items
            del items[bisect.bisect_left(items, self._rank(item), key=self._rank)]
            if not items:
                del self.queues[place]

    def take_while(self, may_move: Callable[[Queue[T]], bool]) -> Iterator[T]:
        """Take requests out in the order of their ranks. A queue that may not move is not asked again."""
        heads = [(self._rank(queue.items[0]), queue) for queue in self.queues.values() if may_move(queue)]
        heapq.heapify(heads)
        while heads:
            _, queue = heapq.heappop(heads)
            if may_move(queue):
                self.discard(item := queue.items[0])
                if queue.items:
                    heapq.heappush(heads, (self._rank(queue.items[0]), queue))
                yield item
