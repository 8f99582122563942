"""Messages to a raylet, about taking a node out of the cluster."""

from tinyray._model.record import Record
from tinyray._wire.messages.request import Request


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
