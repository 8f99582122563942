"""The handle on a value that may not exist yet."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, cast

from tinyray._core_worker import current
from tinyray._objects.serialization import Reference

if TYPE_CHECKING:
    from concurrent.futures import Future

    from tinyray._core_worker.blocking import BlockingClient
    from tinyray._core_worker.client import Client
    from tinyray._core_worker.ownership import Tracker
    from tinyray._core_worker.tasks import Task
    from tinyray._model.members import Peer
    from tinyray._model.payloads import Payload

T_co = TypeVar("T_co", covariant=True)


class ObjectRef(Reference, Generic[T_co]):
    """Fetch its value with `tinyray.get(ref)`, `await ref` or `ref.future()`.

    A process has one instance for each object, so Python's own counting is the local reference count.
    """

    __module__ = "tinyray"
    __slots__ = (
        "__weakref__",
        "_client",
        "_id",
        "_listeners",
        "_nested",
        "_owner",
        "_payload",
        "_task",
        "_tracker",
    )

    def __init__(self, client: Client, object_id: bytes, owner: Peer) -> None:
        self._client = client
        self._id = object_id
        self._owner = owner
        self._payload: Payload | None = None
        self._nested: list[Ref] | tuple[()] = ()  # the refs inside the value, which it pins
        self._listeners: list[Callable[[Ref], None]] | None = None
        self._task: Task | None = None
        self._tracker: Tracker | None = None

    @property
    def _blocking_client(self) -> BlockingClient:
        """Users only ever meet refs of that kind of client."""
        return cast("BlockingClient", self._client)

    def binary(self) -> bytes:
        return self._id

    def hex(self) -> str:
        return self._id.hex()

    def future(self) -> Future[T_co]:
        """A `concurrent.futures.Future` of the value. Cancelling it does not cancel the task."""
        return self._blocking_client.futures.of(self)

    def __await__(self) -> Generator[Any, None, T_co]:
        return self._blocking_client.futures.awaited(self).__await__()

    def __repr__(self) -> str:
        return f"ObjectRef({self._id.hex()})"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # Nobody can follow where the user's own pickle goes, so the object stays for good.
        return _unpickle, (self._client.ownership.pin_for_good(self),)


Ref = ObjectRef[Any]


class DynamicObjectRefGenerator(list[Ref]):
    """The value of a task with `num_returns="dynamic"`: a ref for each item that it yielded."""


def _unpickle(name: tuple[bytes, Peer]) -> Ref:
    if current.client is None:
        raise ValueError("call tinyray.init() before you unpickle an ObjectRef or an actor handle")
    with current.client.guard:
        return current.client.ownership.adopt(name)
