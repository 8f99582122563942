"""The base of every control message."""

from typing import Generic, TypeVar

from tinyray._model.record import Record

R_co = TypeVar("R_co", covariant=True)


class Request(Record, Generic[R_co]):
    """A message whose reply is an `R_co`."""
