"""Messages to a raylet."""

from tinyray._model.death import Cause, Death
from tinyray._model.members import NodeLoad, NodeRef, Peer
from tinyray._model.payloads import Stored
from tinyray._model.record import Record
from tinyray._model.resources import Demand, Shape
from tinyray._model.specs import ActorSpec, Arguments
from tinyray._wire.calls import LeaseTerms
from tinyray._wire.messages.common import HeadId, Request

# Leases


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


class GetLoad(Request[NodeLoad]):
    with_waiting: bool = True


class HoldBundles(Request[tuple[bool, NodeLoad]]):
    """Hold these bundles of the group, by index, and no others. The reply says whether there was room.

    Its load leaves out what is waiting.
    """

    group_id: str
    version: int  # an order with a lower one is out of date
    bundles: tuple[tuple[int, Shape], ...]


# Workers, actors and jobs


class RegisterDriver(Request[None]):
    driver: Peer
    silence_seconds: float | None = None  # that a driver on another host is allowed


class RegisterWorker(Request[None]):
    worker: Peer


class ReportFailedSetup(Request[None]):
    """Sent in place of `RegisterWorker`."""

    worker_id: str
    reason: str


class ReportWorker(Request[tuple[str, ...]]):
    """The reply names those of `leases` that have been taken back."""

    worker_id: str
    sequence: int
    blocked: bool
    retired: bool
    leases: tuple[str, ...] = ()  # that the worker holds on this node


class AnnounceExit(Request[None]):
    """From an actor that ends by itself. One that has a name also tells the GCS."""

    worker_id: str
    actor_id: str = ""


class StartActor(Request[str | Death | None]):
    """Answered when the constructor has returned or raised, or the worker has died."""

    worker_id: str
    spec: ActorSpec
    incarnation: int
    arguments: Arguments


class KillLocalActor(Request[Death]):
    """Answered when the process has been reaped."""

    worker_id: str
    actor_id: str
    incarnation: int
    cause: Cause
    grace_seconds: float


class AwaitDeadlineArmed(Request[None]):
    worker_id: str
    grace_seconds: float


class AwaitWorkerExit(Request[Death]):
    worker_id: str


class StopJob(Request[None]):
    job_id: str


class EndOrphans(Request[tuple[str, ...]]):
    """The reply names the workers that were running tasks for this dead one, once they are gone."""

    worker_id: str


class ForceStacks(Request[str]):
    """About a worker that answers no message. The reply is empty if this fails too."""

    worker_id: str


class Reconcile(Request[tuple[str, ...]]):
    """Of earlier heads' actors, keep only these workers. The reply lists the raylet's jobs."""

    head: HeadId
    worker_ids: tuple[str, ...]


# Objects. A pin is named by a client's id and a number of its choosing.


class CreateObject(Request[int]):
    """The reply is an offset in the arena, pinned for the writer."""

    stored: Stored
    client: Peer
    pin: int


class ReserveRoom(Request[tuple[int, int] | None]):
    """The reply is an offset and a size, which the client may fill by itself until it drops the pin."""

    client: Peer
    pin: int
    object_bytes: int = 0  # if it is for a burst of such objects


class WriteObject(Request[None]):
    """From a writer that cannot map the arena."""

    client_id: str
    pin: int
    start: int
    data: bytes


class PinObjects(Request[tuple[int, ...]]):
    objects: tuple[Stored, ...]
    client: Peer
    first_pin: int


class UnpinObjects(Request[None]):
    client_id: str
    pins: tuple[int, ...]


class FreeObjects(Request[None]):
    keys: tuple[bytes, ...]


class ReadObject(Request[bytes]):
    key: bytes
    start: int
    length: int
    reader: NodeRef


class AdoptObject(Request[None]):
    """Copy it from `stored.node`, and keep it until its owner frees it."""

    stored: Stored


class HoldsObject(Request[bool]):
    key: bytes


# Logs


class LogChunk(Record):
    offset: int  # later than the one asked for, if what lay between is no longer kept
    data: bytes


class ReadLog(Request[LogChunk]):
    worker_id: str
    offset: int


# Taking a node out of the cluster


class DrainReport(Record):
    moved_objects: int
    lost_objects: int
    ended_actors: int
    interrupted: int  # workers and drivers that were still at work, or owned something in use


class DrainNode(Request[DrainReport]):
    """Answered when the workers are gone. The node then leaves."""

    seconds: float


class AwaitIdle(Request[None]):
    """The node has been without work for this long."""

    seconds: float


class RetireNode(Request[bool]):
    """Drain only if nothing would be lost. The reply is False if the node stays."""

    seconds: float
