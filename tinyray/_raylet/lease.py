"""The life of one lease, as its raylet sees it. It does no I/O."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from tinyray._model.events import advance
from tinyray._model.members import JobInfo, NodeRef
from tinyray._model.resources import Demand, GroupSlot, WorkerKind
from tinyray._raylet.ledger import Allocation
from tinyray._raylet.workers import Worker
from tinyray._wire import messages as m


class LeaseState(StrEnum):
    WAITING = "WAITING"
    RESERVED = "RESERVED"  # it has resources, and its worker is starting
    GRANTED = "GRANTED"
    REVOKED = "REVOKED"  # no further task starts, but one may still be running
    ENDED = "ENDED"


_S = LeaseState
TRANSITIONS = {
    _S.WAITING: (_S.RESERVED, _S.ENDED),
    _S.RESERVED: (_S.GRANTED, _S.WAITING, _S.ENDED),
    _S.GRANTED: (_S.REVOKED,),
    _S.REVOKED: (_S.ENDED,),
    _S.ENDED: (),
}

Answer = m.LeaseGrant | NodeRef | m.LeaseDenied


class Shortage(NamedTuple):
    """Of one resource, on the node or in a group's bundles."""

    group: GroupSlot | None
    name: str


class NoWorker(NamedTuple):
    """No suitable worker is idle, and too many are starting."""

    job_id: str
    kind: WorkerKind
    is_for_actor: bool  # actors queue apart, since they cannot take a used worker


Obstacle = Shortage | NoWorker | Demand  # a demand stands for the limit on how many such tasks may run


@dataclass(eq=False)
class Lease:
    request: m.RequestWorkerLease
    job: JobInfo
    on_change: Callable[[Lease], None]  # it has its answer, or is short of resources
    arrival: int = 0
    state: LeaseState = _S.WAITING
    answer: Answer | None = None
    allocation: Allocation | None = None
    worker: Worker | None = None
    backlog: int = 0
    start_failures: int = 0
    granted_at: float = 0.0
    finished_before: int = 0  # the worker's tally at the grant
    started: int = 0  # final from the revocation on

    def rank(self) -> tuple[int, int]:
        """Children go before their parents' siblings, which keeps the number of blocked workers small."""
        return -self.request.depth, self.arrival

    @property
    def worker_kind(self) -> WorkerKind:
        kind = self.request.demand.worker_kind
        return kind._replace(gpu_ids=held.gpu_ids) if (held := self.allocation) and held.gpu_ids else kind

    def move_to(self, state: LeaseState) -> None:
        self.state = advance(TRANSITIONS, self.state, state)

    def competes_with(self, other: Lease) -> bool:
        return (self.request.holder, self.request.demand) != (other.request.holder, other.request.demand)
