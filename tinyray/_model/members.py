"""The members of a cluster: nodes, jobs, and the processes that run a client."""

from collections import Counter
from typing import NamedTuple

from tinyray._model.environments import Environment
from tinyray._model.log_options import LogFormat
from tinyray._model.record import Record
from tinyray._model.resources import Amounts, Selector, Shape

_ALIAS_FOLDERS = ("tinyray/_compat/alias/on_path", "tinyray/_alias/on_path")  # the second in stored jobs


class NodeRef(Record):
    id: str
    address: str


class ArenaRef(Record):
    """Where a process on the same host finds a node's shared memory."""

    pid: int
    fd: int
    name: str
    size: int
    spill: "ArenaRef | None" = None  # the file on disk for what does not fit
    log_fd: int = -1  # see `_objects/store_log.py`


class NodeInfo(Record):
    ref: NodeRef
    ip: str
    hostname: str
    resources: Amounts
    arena: ArenaRef
    is_head: bool
    labels: dict[str, str] = {}  # noqa: RUF012 (a record is never changed)
    visible_gpus: tuple[str, ...] | None = None  # its CUDA_VISIBLE_DEVICES, if that is set


class NodeLoad(Record):
    sequence: int
    available: Amounts
    waiting: tuple[tuple[Shape, tuple[Selector, ...], int], ...]  # needs, which nodes may take it, and count
    bundles: tuple[tuple[str, int, Amounts], ...] = ()  # of those in use: group, index, and what is free
    is_draining: bool = False

    def waiting_by_shape(self) -> Counter[Shape]:
        counts: Counter[Shape] = Counter()
        for shape, _, count in self.waiting:
            counts[shape] += count
        return counts


class NodeView(Record):
    info: NodeInfo
    load: NodeLoad
    alive: bool


class Peer(Record):
    """A driver or a worker. Only workers take calls."""

    id: str
    job_id: str
    node: NodeRef
    pid: int
    address: str
    call_address: str | None = None

    @property
    def is_driver(self) -> bool:
        return self.call_address is None


# The owner of a ref that is not counted, such as the one in a detached actor's handle.
NOBODY = Peer("", "", NodeRef("", ""), 0, "")


class JobInfo(Record):
    """Work that ends together.

    A detached actor gets a job of its own, so that it and all that it starts outlive the driver.
    `origin` is the driver's job, which is the one that users see.
    """

    id: str
    origin: str
    driver: Peer
    namespace: str
    directory: str
    sys_path: tuple[str, ...]
    variables: dict[str, str] | None
    log_to_driver: bool
    environment: Environment | None = None  # of the process that holds this record
    detaches_actors: bool = False  # those that name no lifetime
    submission: str | None = None  # the id that `tinyray job submit` gave the driver's command
    log_format: LogFormat | None = None
    warm_imports: tuple[str, ...] | None = ()  # beside the usual ones; None for no warm workers

    @property
    def is_aliased(self) -> bool:
        """Whether `import ray` gives tinyray in it, so that it expects Ray's quirks."""
        return any(entry.endswith(_ALIAS_FOLDERS) for entry in self.sys_path)


class JobOptions(NamedTuple):
    """What `init` was asked for, from which a driver makes its `JobInfo`."""

    namespace: str | None
    log_to_driver: bool
    environment: Environment | None = None
    detaches_actors: bool = False
    search_path: tuple[str, ...] = ()
    log_format: LogFormat | None = None
    warm_imports: tuple[str, ...] | None = ()
