"""Messages to a raylet, about leases."""

from tinyray._model.death import Cause, Death
from tinyray._model.members import NodeLoad, NodeRef, Peer
from tinyray._model.record import Record
from tinyray._model.resources import Demand
from tinyray._wire.calls import LeaseTerms
from tinyray._wire.messages.heads import HeadId
from tinyray._wire.messages.request import Request


class LeaseGrant(Record):
    worker: Peer
    terms: LeaseTerms


class LeaseDenied(Record):
    reason: str
    cause: Cause = "crashed"


class LeaseOutcome(Record):
    started: int | None  # how many tasks began under the lease; None if that is not known
    death: Death | None = None


class RequestWorkerLease(Request[LeaseGrant | NodeRef | LeaseDenied]):
    """A `NodeRef` in reply is a node to ask instead."""

    lease_id: str
    job_id: str
    demand: Demand
    pinned: bool = False
    holder: Peer | None = None  # None for an actor, whose lease the GCS holds
    depth: int = 0
    actor: tuple[str, int] | None = None  # its id and incarnation
    head: HeadId | None = None  # that asks for the actor


class ReportBacklog(Request[None]):
    """How many tasks wait behind a request."""

    lease_id: str
    count: int


class CancelWorkerLease(Request[bool]):
    """The reply is True if the lease had been granted, and must now be returned."""

    lease_id: str


class ReturnWorkerLease(Request[LeaseOutcome]):
    """No further task starts. The worker is free once the one that is running ends."""

    lease_id: str


class AwaitLeaseRevoked(Request[None]):
    lease_id: str


class AbortWorkerLease(Request[LeaseOutcome]):
    """Return the lease and kill its worker, if that is still running task number `index` (or any)."""

    lease_id: str
    cause: Cause
    index: int | None = None


class GetLoad(Request[NodeLoad]): ...
