"""Holds a value as it was at one moment, for a call that has to wait its turn."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pickle import PickleBuffer
from typing import Any

from tinyray._boundary import is_interrupt
from tinyray._objects.arrays import aligned_copy
from tinyray._objects.serialization import Buffer, ValuePickler, load_as_given


class CopyPickler(ValuePickler):
    def reducer_override(self, value: Any) -> Any:
        numpy = sys.modules.get("numpy")
        if numpy and type(value) is numpy.ndarray and not value.flags.writeable:
            return value.copy("K").__reduce_ex__(5)  # or its copies would be read-only too
        return super().reducer_override(value)


class Captured:
    """It can be passed to a task. Refs inside it stay alive with it."""

    def __init__(self, data: Buffer, buffers: Sequence[Buffer], refs: list[Any]) -> None:
        self._data, self._buffers, self._refs = data, buffers, refs

    def open(self) -> Any:
        """A private copy of the value, whose arrays are writable."""
        return load_as_given(self._data, map(aligned_copy, self._buffers), self._refs)

    def is_same(self, other: Captured) -> bool:
        return vars(self) == vars(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return Captured, (self._data, [*map(PickleBuffer, self._buffers)], self._refs)


def capture(value: object, what: str, pickler: ValuePickler | None = None, *, copy: bool = True) -> Captured:
    """Without `copy`, it shares the memory of the value's arrays, and must be sent at once."""
    pickler = pickler or CopyPickler()
    try:
        pickler.dump(value)
    except Exception as error:
        if is_interrupt(error):
            raise
        raise TypeError(f"Could not serialize {what}: {type(error).__name__}: {error}") from error
    chunks, buffers, refs = pickler.pickled()
    return Captured(b"".join(chunks), [*map(bytes, buffers)] if copy else buffers, refs)
