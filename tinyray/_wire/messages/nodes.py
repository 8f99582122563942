"""Messages to the GCS, about nodes."""

from tinyray._model.death import Cause
from tinyray._model.members import NodeInfo, NodeLoad, NodeRef, NodeView
from tinyray._model.record import Record
from tinyray._model.resources import Demand
from tinyray._model.settings import Settings
from tinyray._wire.messages.heads import HeadId
from tinyray._wire.messages.request import Request


class ClusterInfo(Record):
    settings: Settings
    nodes: tuple[NodeInfo, ...]
    id: str


class GetCluster(Request[ClusterInfo]): ...


class Ping(Request[None]): ...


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
