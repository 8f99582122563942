"""The base of every control message, and what goes to more than one kind of part."""

from typing import Any, Generic, TypeVar

from tinyray._model.record import Record

R_co = TypeVar("R_co", covariant=True)

Row = dict[str, Any]  # of plain values, as users and JSON see it


class Request(Record, Generic[R_co]):
    """A message whose reply is an `R_co`."""


class HeadId(Record):
    cluster_id: str  # it outlives every head
    session_id: str
    epoch: int


class Ping(Request[None]): ...


class Inspect(Request[dict[str, Any]]):
    """To the GCS, a raylet or a client. The reply holds those of `topics` that it knows about."""

    topics: tuple[str, ...]
    limit: int = 10_000  # on pending tasks, on past ones and on objects
    prefix: str = ""  # of the only tasks that are wanted
