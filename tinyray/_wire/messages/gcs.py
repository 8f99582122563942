"""Messages to the GCS."""

from typing import Any

from tinyray._model.death import Cause
from tinyray._model.groups import GroupSpec, GroupView
from tinyray._model.members import JobInfo, NodeInfo, NodeLoad, NodeRef, NodeView
from tinyray._model.record import Record
from tinyray._model.resources import Demand
from tinyray._model.settings import Settings
from tinyray._model.specs import ActorSpec, ActorView, Arguments
from tinyray._wire.messages.common import HeadId, Request, Row

# Nodes


class ClusterInfo(Record):
    settings: Settings
    nodes: tuple[NodeInfo, ...]
    id: str


class GetCluster(Request[ClusterInfo]): ...


class RegisterNode(Request[tuple[Settings, HeadId]]):
    node: NodeInfo


class Heartbeat(Request[HeadId | str]):
    """Text in reply says why the node is refused."""

    node_id: str
    load: NodeLoad
    head: HeadId  # the latest that the node has met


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
    cause: Cause = "unschedulable"


class ChooseNode(Request[Placement | Unschedulable]):
    """Where to ask first."""

    demand: Demand
    near: str


class AwaitBetterNode(Request[NodeRef]):
    """Where to send a request that waits at `node_id`."""

    node_id: str
    job_id: str
    demand: Demand


class GetStorageTrouble(Request[str]):
    """A sentence, or "" if there is none."""


class AwaitStorageOutage(Request[str]):
    """The reply says what is wrong."""


# Jobs


class RegisterJob(Request[None]):
    job: JobInfo


class MoveDriver(Request[None]):
    """The driver's node has died, and another raylet now watches it."""

    job_id: str
    old_node_id: str
    node_id: str


class GetJob(Request[JobInfo | None]):
    job_id: str


class JobView(Record):
    info: JobInfo
    is_running: bool


class ListJobs(Request[tuple[JobView, ...]]):
    """Drivers' jobs, without their variables."""


class FinishJob(Request[None]):
    """Answered when the job's workers are gone."""

    job_id: str


class AwaitJobEnd(Request[None]):
    job_id: str


class AwaitOrphansGone(Request[None]):
    """All that a dead worker owned has ended, and all that those owned."""

    worker_id: str


# Actors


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
    has_calls: bool = True  # if so, their errors tell the user why the actor died


class DestroyActor(Request[int]):
    """The reply is the first incarnation that the order does not touch."""

    order_id: str
    actor_id: str
    cause: Cause
    grace_seconds: float
    final: bool = True
    asker_pid: int | None = None


class AwaitActorExit(Request[None]):
    """Every incarnation before this one is gone."""

    actor_id: str
    incarnation: int


# Placement groups


class CreateGroup(Request[None]):
    spec: GroupSpec


class RemoveGroup(Request[None]):
    """Answered when what ran in it is gone, and its resources are free."""

    group_id: str


class GetGroup(Request[GroupView | None]):
    group_id: str


class FindGroup(Request[GroupView | None]):
    namespace: str
    name: str


class ListGroups(Request[tuple[GroupView, ...]]): ...


class AwaitGroupReady(Request[bool]):
    """The reply is False if it has been removed."""

    group_id: str


# The key-value table. A change has an `order_id`, so that it happens once.


class KvGet(Request[bytes | None]):
    namespace: bytes
    key: bytes


class KvKeys(Request[tuple[bytes, ...]]):
    namespace: bytes
    prefix: bytes


class KvPut(Request[int]):
    """The reply is 1 if the key was there already, and otherwise 0."""

    order_id: str
    namespace: bytes
    key: bytes
    value: bytes
    overwrite: bool


class KvDelete(Request[int]):
    """The reply is the number of keys that were deleted."""

    order_id: str
    namespace: bytes
    key: bytes
    by_prefix: bool


# The files of a job's `runtime_env`. The last chunk of a package is short.


class PutChunk(Request[None]):
    origin: str
    uri: str
    index: int
    data: bytes


class GetChunk(Request[bytes | None]):
    uri: str
    index: int


# What is kept to be shown


class ArchiveTasks(Request[None]):
    """From a client that is about to exit: the tasks that it remembers."""

    tasks: tuple[Row, ...]
    client_id: str
    totals: tuple[tuple[str, str, int], ...]  # of all its calls: the function, the outcome and the count


class AddMetrics(Request[None]):
    """How each series has changed since this client's previous message."""

    client_id: str
    sequence: int
    changes: tuple[tuple[Any, tuple[float, ...]], ...]  # the fields of a `Series`, and its numbers
