"""What a worker needs to know to run a call or to host an actor."""

from enum import StrEnum
from typing import Literal

from tinyray._model.death import Death
from tinyray._model.members import JobInfo, NodeInfo, Peer
from tinyray._model.payloads import Dependencies, Payload
from tinyray._model.record import Record
from tinyray._model.resources import Demand
from tinyray._model.settings import Settings

AsyncBackend = Literal["asyncio", "trio"]


class CallSpec(Record):
    """All of a call that stays the same from one `.remote()` to the next."""

    name: str
    target: bytes | str  # a function's digest, or a method's name
    num_returns: int = 1
    retry_exceptions: bool | bytes = False  # bytes: a pickled tuple of classes
    max_calls: int = 0
    yields: Literal["streaming", "dynamic"] | None = None
    backpressure: int = 0  # how many items a generator may be ahead of its reader; 0 for any number
    concurrency_group: str = ""
    most_items: int = 0  # after which a generator that runs again is closed; 0 for no such limit
    full_name: str = ""  # of the code, with its module
    timeout: float = 0  # on one attempt's running time; 0 for none
    retry_timeouts: bool = False


class Supervisor(Record):
    """The nursery that hears of failures which nobody can fetch."""

    peer: Peer
    nursery_id: str


class Arguments(Record):
    values: Payload
    dependencies: Dependencies


class ActorSpec(Record):
    id: str
    class_name: str
    code: bytes
    interface: bytes  # what a handle must know of the methods; only the API layer reads it
    owner: Peer
    demand: Demand
    namespace: str
    name: str | None = None
    detached: bool = False
    max_restarts: int = 0
    max_concurrency: int = 1
    async_backend: AsyncBackend | None = None
    concurrency_groups: tuple[tuple[str, int], ...] = ()

    @property
    def job_id(self) -> str:
        return self.id if self.detached else self.owner.job_id


class ActorState(StrEnum):
    DEPENDENCIES_UNREADY = "DEPENDENCIES_UNREADY"
    PENDING_CREATION = "PENDING_CREATION"
    ALIVE = "ALIVE"
    EXITING = "EXITING"
    RESTARTING = "RESTARTING"
    DEAD = "DEAD"


class ActorView(Record):
    """What callers know of an actor. `worker` and `death` are the latest that it has had."""

    version: int
    state: ActorState
    incarnation: int
    worker: Peer | None = None
    death: Death | None = None


class WorkerBoot(Record):
    worker_id: str
    node: NodeInfo
    gcs_address: str
    job: JobInfo
    settings: Settings
    thread_limit: int = 1
    gpu_ids: tuple[int, ...] = ()
    warm_imports: tuple[str, ...] = ()
    call_rules: tuple[str, str] | None = None  # in a test's cluster: whom to ask, and the file that says when
