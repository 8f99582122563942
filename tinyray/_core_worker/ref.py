"""The handle on a value that may not exist yet."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Generator, Sequence
from typing import TYPE_CHECKING, Any, Generic, NoReturn, Protocol, Self, TypeVar

from tinyray._boundary import is_interrupt
from tinyray._core_worker import current
from tinyray._core_worker.threads import Finalizer
from tinyray._differences import may_have, process
from tinyray._model.members import Peer
from tinyray._model.payloads import Payload, RefName, Stored
from tinyray._objects.serialization import Reference
from tinyray.exceptions import RaySystemError

if TYPE_CHECKING:
    from concurrent.futures import Future

T_co = TypeVar("T_co", covariant=True)

_allocate = object.__new__


class RefHolder(Protocol):
    """What a ref needs of the core worker that it belongs to."""

    def future(self, ref: Ref) -> Future[Any]: ...

    def awaited(self, ref: Ref) -> Coroutine[Any, Any, Any]: ...

    def adopt(self, name: RefName) -> Ref: ...

    def pin_for_good(self, ref: Ref) -> RefName: ...


class Tracker(Finalizer):
    """What must still be known of a ref once the last local reference to it is gone."""

    __slots__ = ("id", "lineage", "next_id", "on_drop", "owner", "stored")
    id: bytes
    owner: Peer
    stored: Stored | None
    lineage: Any  # the `LineageEntry` that can make it again, and which of that one's results it is
    next_id: bytes  # of the ref that was borrowed after this one, until that has been asked for
    on_drop: Callable[[], object] | None


@may_have("from_binary", "from_hex", "from_random", "nil", "is_nil", "size", "task_id")
@may_have("as_future", "_on_completed")
class ObjectRef(Reference, Generic[T_co]):
    """A value that may not exist yet. Fetch it with `tinyray.get(ref)`, `await ref` or `ref.future()`."""

    # A process has one instance for each object, so Python's own counting is the local reference count.
    __module__ = "tinyray"
    __slots__ = ("__weakref__", "_id", "_listeners", "_nested", "_owner", "_payload", "_tracker", "_worker")
    _worker: RefHolder
    _id: bytes
    _owner: Peer
    _payload: Payload | None
    _nested: Sequence[Ref]  # the refs inside the value, which it pins
    _listeners: list[Callable[[Ref], None]] | None
    _tracker: Tracker | None

    def __new__(cls, id: object, /) -> Any:
        if cls is not ObjectRef:  # an engine's
            return _allocate(cls)
        if from_id := process.differences.ref_from_id:
            return from_id(id)
        raise TypeError("an ObjectRef cannot be made from an id: get one from put() or .remote()")

    def binary(self) -> bytes:
        if notice := process.differences.id_given_out:
            notice(self)
        return self._id

    __bytes__ = binary

    def hex(self) -> str:
        return self.binary().hex()

    def future(self) -> Future[T_co]:
        """A `concurrent.futures.Future` of the value. Cancelling it does not cancel the task."""
        return self._worker.future(self)

    def __await__(self) -> Generator[Any, None, T_co]:
        return self._worker.awaited(self).__await__()

    def __repr__(self) -> str:
        return f"ObjectRef({self._id.hex()})"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # Nobody can follow where the user's own pickle goes, so the object stays for good.
        return _unpickle, (self._worker.pin_for_good(self),)


Ref = ObjectRef[Any]
RefArguments = Sequence[tuple[int | str, Ref]]  # by position or keyword


def make_ref(worker: RefHolder, object_id: bytes, owner: Peer) -> Ref:
    ref: Ref = _allocate(ObjectRef)
    ref._worker = worker
    ref._id = object_id
    ref._owner = owner
    ref._nested = ()
    ref._payload = ref._listeners = ref._tracker = None
    return ref


class DynamicObjectRefGenerator(list[Ref]):
    """The value of a task with `num_returns="dynamic"`: a ref for each item that it yielded."""


def raise_unpickling_error(error: Exception) -> NoReturn:
    if is_interrupt(error):
        raise error
    raise RaySystemError(f"a value would not unpickle: {type(error).__name__}: {error}") from error


def _unpickle(name: RefName) -> Any:
    if (worker := current.find()) is None:
        raise ValueError("call tinyray.init() before you unpickle an ObjectRef or an actor handle")
    return worker.adopt(name)
