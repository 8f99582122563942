"""What the GCS stores of its cluster, nodes, jobs and actors.

Stored records must open in every later release: never rename or drop a field of these or of the records
inside them, and give a new field a default.
"""

from tinyray._model.death import Cause
from tinyray._model.members import JobInfo, NodeInfo, Peer
from tinyray._model.record import Record
from tinyray._model.settings import Settings
from tinyray._model.specs import ActorSpec, ActorView, Arguments


class ClusterRow(Record):
    id: str
    settings: Settings


class NodeRow(Record):
    info: NodeInfo
    alive: bool = True
    workers_are_gone: bool = False


class JobRow(Record):
    info: JobInfo  # without the driver's environment
    node_id: str | None  # of the raylet that watches its driver; a detached actor's job has none
    stopping: bool


class ActorRow(Record):
    spec: ActorSpec
    arguments: Arguments | None
    view: ActorView
    worker: Peer | None
    order: tuple[Cause, float] | None
    doomed: bool
    obeyed: tuple[tuple[str, int], ...]
    constructor_error: str
