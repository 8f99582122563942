"""Objects and the refs to them. Values are pickled just as a real cluster pickles them."""

from __future__ import annotations

import weakref
from collections.abc import Generator
from concurrent.futures import Future
from typing import Any, NamedTuple

from tinyray._api import runtime
from tinyray._core_worker.ref import ObjectRef, raise_unpickling_error
from tinyray._core_worker.values import pickle_or_explain
from tinyray._objects import arrays, serialization
from tinyray.exceptions import OwnerDiedError
from tinyray.testing._explore.activities import Process
from tinyray.testing._explore.trace import Labelled


class Value(NamedTuple):
    data: bytes
    buffers: tuple[Any, ...] = ()
    refs: tuple[SimulatedRef, ...] = ()

    def held_by(self, process: Process) -> Value:
        return self._replace(refs=tuple(ref._object.ref_in(process) for ref in self.refs))

    def load(self, process: Process) -> Any:
        try:
            refs = [ref._object.ref_in(process) for ref in self.refs]
            return serialization.load_as_given(self.data, self.buffers, refs)
        except Exception as error:
            raise_unpickling_error(error)


def pack(value: object, what: str, name: str = "") -> Value:
    return as_value(pickle_or_explain(value, what, name))


def as_value(pickled: bytes | serialization.Pickled) -> Value:
    if isinstance(pickled, bytes):
        return Value(pickled)
    for ref in pickled.refs:
        check_ref(ref)
    buffers = tuple(arrays.aligned(memoryview(bytes(buffer))) for buffer in pickled.buffers)
    return Value(b"".join(pickled.chunks), buffers, tuple(pickled.refs))


def check_ref(ref: Any) -> None:
    if not isinstance(ref, SimulatedRef):
        raise ValueError(f"{ref!r} belongs to another session, and not to this run of explore()")
    ref._worker.check_usable(ref)


class Failure:
    def __init__(self, error: BaseException) -> None:
        self._pickled = serialization.dump_error(error)
        self.is_fetched = False

    def fetch(self) -> BaseException:
        self.is_fetched = True
        return serialization.load_error(self._pickled)


class Store:
    """The objects of one session."""

    def __init__(self, engine: Any) -> None:
        self.engine = engine
        self.is_closed = False
        self.count = 0
        self.failure_count = 0  # failures and deaths, either of which may fail a `get` early
        self.pinned: dict[bytes, SimulatedRef] = {}  # refs that the user has pickled

    @property
    def me(self) -> Store:
        """`runtime.of` asks this whether a ref is still good."""
        return self

    def check_usable(self, ref: object) -> None:
        if self.is_closed:
            raise ValueError(f"{ref!r} belongs to an earlier session, which has ended")


class Object:
    def __init__(self, store: Store, owner: Process, label: str, source: Any = None) -> None:
        store.count += 1
        self.id = store.count.to_bytes(20)
        self.store = store
        self.owner = owner
        self.label = label
        self.source = source  # the call that makes it, or the actor that it stands for
        self.outcome: Value | Failure | None = None
        self._refs: dict[Process, weakref.ref[SimulatedRef]] = {}

    def ref_in(self, process: Process) -> SimulatedRef:
        """Each process has a ref of its own, so that those of a dead process keep nothing alive."""
        ref = known() if (known := self._refs.get(process)) else None
        if ref is None:
            ref = self.uncounted_ref()
            self._refs[process] = weakref.ref(ref)
        return ref

    def uncounted_ref(self) -> SimulatedRef:
        ref = object.__new__(SimulatedRef)
        ref._object, ref._id, ref._worker, ref._was_read = self, self.id, self.store, False
        return ref

    def is_referenced(self) -> bool:
        for process, ref in self._refs.items():  # noqa: SIM110 (it is asked at every step)
            if process.is_alive and ref() is not None:
                return True
        return False

    def is_ready(self) -> bool:
        return self.outcome is not None or not self.owner.is_alive

    def has_failed(self) -> bool:
        return isinstance(self.outcome, Failure) or (self.outcome is None and not self.owner.is_alive)


class SimulatedRef(ObjectRef[Any], Labelled):
    __slots__ = ("_object", "_was_read")
    _object: Object
    _was_read: bool
    _worker: Any

    def _label(self) -> str:
        return f"<{self._object.label}>"

    def _read(self, process: Process) -> Any:
        found = self._object
        if found.outcome is None or not (found.owner.is_alive or self._was_read):
            raise OwnerDiedError(f"the process that owned this object ({found.owner.name}) has died")
        self._was_read = True
        if isinstance(found.outcome, Failure):
            raise found.outcome.fetch()
        return found.outcome.load(process)

    def future(self) -> Future[Any]:
        future: Future[Any] = self._worker.engine.future(self)
        return future

    def __await__(self) -> Generator[Any, None, Any]:
        return (yield from self._worker.engine.awaited(self).__await__())

    def __hash__(self) -> int:
        return int.from_bytes(self._id)  # so that a set of refs has the same order in a replay

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SimulatedRef) and other._object is self._object

    def __reduce__(self) -> tuple[Any, ...]:
        self._worker.pinned[self._id] = self
        return _unpickle, (self._id,)


def _unpickle(object_id: bytes) -> SimulatedRef:
    engine: Any = runtime.active
    if not (store := getattr(engine, "store", None)) or object_id not in store.pinned:
        raise ValueError("this ref or actor handle belongs to a run of explore() that has ended")
    ref: SimulatedRef = store.pinned[object_id]._object.ref_in(engine.scheduler.current.process)
    return ref
