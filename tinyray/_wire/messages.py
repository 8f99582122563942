"""Every control message. Each is safe to repeat, to delay and to reorder.

A message whose name starts with `Await` is answered only when what it names has happened.
"""

from typing import Generic, Literal, TypeVar

from tinyray._model.death import Cause, Death
from tinyray._model.members import JobInfo, NodeInfo, NodeLoad, NodeRef, NodeView, Peer
from tinyray._model.payloads import Payload, Stored
from tinyray._model.record import Record
from tinyray._model.resources import Demand
from tinyray._model.settings import Settings
from tinyray._model.specs import ActorSpec, ActorView, Arguments
from tinyray._wire.calls import LeaseTerms

R_co = TypeVar("R_co", covariant=True)


class Request(Record, Generic[R_co]):
    """A message whose reply is an `R_co`."""


# To the GCS, about nodes.


class ClusterInfo(Record):
    settings: Settings
    nodes: tuple[NodeInfo, ...]


class GetCluster(Request[ClusterInfo]): ...


class Ping(Request[None]): ...


class RegisterNode(Request[Settings]):
    node: NodeInfo


class Heartbeat(Request[bool]):
    """The reply is False once the node has been declared dead."""

    node_id: str
    load: NodeLoad


class UnregisterNode(Request[None]):
    """The node has ended its workers."""

    node_id: str


class ListNodes(Request[tuple[NodeView, ...]]):
    fresh_load: bool


class AwaitOtherNodes(Request[None]): ...


class AwaitNodeDeath(Request[bool]):
    """The reply says whether the node's workers are known to be gone."""

    node_id: str


class Placement(Record):
    node: NodeRef
    pinned: bool  # the raylet may not pass the request on


class Unschedulable(Record):
    reason: str


class ChooseNode(Request[Placement | Unschedulable]):
    """Where to ask first."""

    demand: Demand
    near: str


class AwaitBetterNode(Request[NodeRef]):
    """Where to send a request that waits at `node_id`."""

    node_id: str
    job_id: str
    demand: Demand


# To the GCS, about jobs.


class RegisterJob(Request[None]):
    job: JobInfo


class GetJob(Request[JobInfo | None]):
    job_id: str


class FinishJob(Request[None]):
    """Answered when the job's workers are gone."""

    job_id: str


class AwaitJobEnd(Request[None]):
    job_id: str


class AwaitOrphansGone(Request[None]):
    """All that a dead worker owned has ended, and all that those owned."""

    worker_id: str


# To the GCS, about actors.


class RegisterActor(Request[None]):
    spec: ActorSpec
    arguments: Arguments | None  # None while some are still being computed


class SupplyArguments(Request[None]):
    actor_id: str
    arguments: Arguments


class FindActor(Request[ActorSpec | None]):
    namespace: str
    name: str


class AwaitActorChange(Request[ActorView]):
    actor_id: str
    version: int


class DestroyActor(Request[int]):
    """The reply is the first incarnation that the order does not touch."""

    order_id: str
    actor_id: str
    cause: Cause
    grace_seconds: float
    final: bool = True


class AwaitActorExit(Request[None]):
    """Every incarnation before this one is gone."""

    actor_id: str
    incarnation: int


# To a raylet, about leases.


class LeaseGrant(Record):
    worker: Peer
    terms: LeaseTerms


class LeaseDenied(Record):
    reason: str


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


class AbortWorkerLease(Request[LeaseOutcome]):
    """Return the lease and kill its worker, if that is still running task number `index` (or any)."""

    lease_id: str
    cause: Cause
    index: int | None = None


class GetLoad(Request[NodeLoad]): ...


# To a raylet, about workers.


class RegisterDriver(Request[None]):
    driver: Peer


class RegisterWorker(Request[None]):
    worker: Peer


class ReportWorker(Request[None]):
    worker_id: str
    sequence: int
    blocked: bool
    retired: bool


class AnnounceExit(Request[None]):
    worker_id: str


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


# To a raylet, about objects. A pin is named by a client's id and a number of its choosing.


class CreateObject(Request[int]):
    """The reply is an offset in the arena, pinned for the writer."""

    stored: Stored
    client: Peer
    pin: int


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


# To a worker.


class ConstructActor(Request[str | None]):
    """The reply is the traceback, if the constructor raised."""

    spec: ActorSpec
    incarnation: int
    arguments: Arguments
    terms: LeaseTerms


class KillActor(Request[None]):
    """Run the exit hooks and exit."""


class OfferRetirement(Request[bool]):
    """The reply is True if nothing would be lost with this worker."""


class CancelTask(Request[bool]):
    """The reply is True if the task is running. If it is not, it never will."""

    task_id: bytes
    recursive: bool


# To any client.

Ending = Literal["await", "retire", "cancel", "force", "abort"]


class EndDescendants(Request[None]):
    task_id: bytes
    how: Ending


class CancelObject(Request[None]):
    """A borrower asks the owner to cancel the task behind a ref."""

    object_id: bytes
    force: bool
    recursive: bool


class UpdateHolds(Request[None]):
    holder: Peer
    sequence: int
    added: tuple[bytes, ...]
    removed: tuple[bytes, ...]
    repaid_loans: tuple[int, ...]


class AwaitObjects(Request[dict[bytes, Payload]]):
    """Answered with those that are ready, once any is."""

    object_ids: tuple[bytes, ...]


class CollectGarbage(Request[None]): ...


# To a driver.


class ShowOutput(Request[None]):
    worker_id: str
    stream: int
    sequence: int
    text: str


class ShowWarning(Request[None]):
    text: str
