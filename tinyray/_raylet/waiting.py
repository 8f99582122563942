"""The leases that wait, in one queue for each thing that they wait for. It does no I/O.

A queue is passed over in one step while that thing is still missing. So a change costs the same whether
ten leases wait or ten thousand, and however many shapes they have.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tinyray._model.resources import Demand, GroupSlot, WorkerKind
from tinyray._raylet.lease import Lease


class Shortage(NamedTuple):
    """Of one resource, on the node or in a group's bundles."""

    group: GroupSlot | None
    name: str
    magnitude: int  # the amount's bit length, so that small requests are not searched for among large ones


class NoWorker(NamedTuple):
    """None is idle, and too many are starting."""

    job_id: str
    kind: WorkerKind
    is_for_actor: bool


# A demand stands for the limit on how many such tasks may run, and None for a lease yet to be tried.
Obstacle = Shortage | NoWorker | Demand | None


@dataclass(eq=False)
class Queue:
    obstacle: Obstacle
    least: int  # no lease in it is short of a smaller amount
    leases: list[Lease] = field(default_factory=list)


class WaitingQueues:
    def __init__(self) -> None:
        self.queues: dict[Obstacle, Queue] = {}
        self._places: dict[Lease, Queue] = {}

    def add(self, lease: Lease, obstacle: Obstacle = None, amount: int = 0) -> None:
        queue = self._places[lease] = self.queues.setdefault(obstacle, Queue(obstacle, amount))
        queue.least = min(queue.least, amount)
        bisect.insort(queue.leases, lease, key=_rank)

    def discard(self, lease: Lease) -> None:
        if queue := self._places.pop(lease, None):
            del queue.leases[bisect.bisect_left(queue.leases, _rank(lease), key=_rank)]
            if not queue.leases:
                del self.queues[queue.obstacle]

    def take_while(self, may_move: Callable[[Queue], bool]) -> Iterator[Lease]:
        """Take leases out in the order of their turns, from the queues that may move at that moment."""
        while queues := list(filter(may_move, self.queues.values())):
            lease = min((queue.leases[0] for queue in queues), key=_rank)
            self.discard(lease)
            yield lease


def _rank(lease: Lease) -> tuple[int, int]:
    """Children go before their parents' siblings, which keeps the number of blocked workers small."""
    return -lease.request.depth, lease.arrival
