"""The records of calls, actors and nurseries. `cluster` and `actors` move them from state to state."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from tinyray._api.handles import Interface
from tinyray._api.options import Options
from tinyray._model.death import Cause, Death
from tinyray.testing._explore.activities import Activity, Process
from tinyray.testing._explore.nodes import Demand, Node
from tinyray.testing._explore.objects import Failure, Object, SimulatedRef, Value


class Arguments:
    def __init__(self, value: Value, refs: list[tuple[int | str, SimulatedRef]]) -> None:
        self._value = value
        self._refs = refs  # by position or keyword
        self.awaited = [ref._object for _, ref in refs]

    def are_ready(self) -> bool:
        while self.awaited and self.awaited[-1].is_ready():
            self.awaited.pop()
        return not self.awaited

    def load(self, process: Process) -> tuple[list[Any], dict[str, Any]]:
        args, kwargs = self._value.load(process)
        for key, ref in self._refs:
            (args if isinstance(key, int) else kwargs)[key] = ref._read(process)
        return args, kwargs


NO_ARGUMENTS = Arguments(Value(b""), [])


class Work:
    """A call or an actor."""

    demand: Demand
    node: Node | None = None  # while it holds resources

    def __init__(self, label: str, key: int, owner: Process, options: Options, arguments: Arguments) -> None:
        self.label = label
        self.key = key
        self.owner = owner
        self.options = options
        self.arguments = arguments
        self.code = Value(b"")
        self.variables: dict[str, str] = {}
        self.parent = current_call.get()
        self.nursery: Nursery | None = open_nursery() or (self.parent.nursery if self.parent else None)
        self.process: Process | None = None  # where it runs
        self.activity: Activity | None = None
        self.attempt = 0
        self.blocked = 0  # how many of its waits have lent its CPU

    def nurseries(self) -> Iterator[Nursery]:
        nursery = self.nursery
        while nursery:
            yield nursery
            nursery = nursery.outer

    def descends_from(self, call: Call) -> bool:
        parent = self.parent
        while parent and parent is not call:
            parent = parent.parent
        return parent is not None


class Stream:
    """The items of a generator."""

    def __init__(self) -> None:
        self.unread: list[SimulatedRef] = []
        self.received = 0
        self.consumed = 0
        self.is_closed = False  # nobody is coming to read
        self.reader: Callable[[], object] = lambda: None  # a weak reference


class Outcome(NamedTuple):
    text: str
    result: list[Value] | Failure
    is_retried: bool = False


class Wait(NamedTuple):
    """A `get` or a `wait` with no timeout."""

    objects: list[Object]
    needed: int
    activity: Activity
    step: int


class Call(Work):
    name = ""  # of the function, or "Class.method"
    full_name = ""
    method = ""
    actor: Actor | None = None
    stream: Stream | None = None
    retries = 0  # how many are left, or -1 for no limit
    is_started = False
    is_cancelled = False
    overdue_at: str | None = None  # its stack, once it has run past its timeout
    coroutine: Any = None
    wait: Wait | None = None
    is_settled = False
    interrupt: Callable[[], object] | None = None
    timer: Activity | None = None
    returns: list[Object]

    @property
    def group(self) -> str:
        return str(self.options.get("concurrency_group", ""))

    @property
    def origin(self) -> int:
        """Its group for the choosers. A task shares one with its calls on actors, and with their calls."""
        call = self
        while call.actor and call.parent:
            call = call.parent
        return (
            hash((call.owner.key, call.actor.key))
            if call.actor and call.actor.interface.in_order
            else call.key
        )

    def use_retry(self) -> bool:
        if self.is_cancelled or not self.retries:
            return False
        self.retries -= self.retries > 0
        self.attempt += 1
        return True


class Actor(Work):
    interface: Interface
    pickled_interface: bytes
    handle_object: Object  # its handles hold refs to this
    namespace = ""
    backend: str | None = None
    is_detached = False
    restarts = 0  # how many are left, or -1 for no limit
    is_up = False  # it has been constructed, and takes calls
    ending: Cause | None = None  # once it has begun a graceful exit
    death: Death | None = None
    instance: Any = None

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.limits: dict[str, int] = {}  # by concurrency group
        self.running: dict[str, int] = {}
        self.event_loops: dict[str, Any] = {}  # the event loop of each group
        self.calls: dict[Call, None] = {}
        self.queues: dict[tuple[Process, str], list[Call]] = {}  # by caller and group


class Nursery:
    def __init__(self, process: Process) -> None:
        self.process = process
        self.parent = current_call.get()
        self.outer = open_nursery() or (self.parent.nursery if self.parent else None)
        self.failures: list[tuple[Failure, list[Object], bool]] = []  # and whether the body made the call
        self.body_ended = False
        self.body_failed = False
        self.is_stopping = False
        self.woke_body = False


current_call: ContextVar[Call | None] = ContextVar("explore_call", default=None)
current_nursery: ContextVar[Nursery | None] = ContextVar("explore_nursery", default=None)


def open_nursery() -> Nursery | None:
    """This process's innermost open nursery. An async task can outlive the nursery that it began in."""
    nursery = innermost = current_nursery.get()
    while nursery and nursery.body_ended:
        nursery = nursery.outer
    return nursery if nursery and innermost and nursery.process is innermost.process else None


def is_aborted() -> bool:
    nursery = open_nursery()
    return nursery is not None and nursery.is_stopping
