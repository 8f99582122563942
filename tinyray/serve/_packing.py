"""How a deployment's code and arguments travel to its replicas. What this packs is stored."""

from __future__ import annotations

import io
import marshal
import os
import pickle
import sys
import threading
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import cloudpickle

from tinyray._annotations import annotations_of
from tinyray.serve._deployment import Bound, Target
from tinyray.serve._ingress import resolve_annotations

_LOCK = type(threading.Lock())


class Code(NamedTuple):
    target: Target
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    user_config: Any = None  # format 1 has none


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._cache_locks: set[int] = set()

    def reducer_override(self, value: object) -> object:
        kind = type(value)
        if isinstance(value, CodeType):  # cloudpickle drops the file's name, which tracebacks need
            return marshal.loads, (marshal.dumps(value),)
        if kind is _LOCK and id(value) in self._cache_locks:
            return threading.Lock, ()
        if (kind.__module__, kind.__name__) == ("starlette.datastructures", "State"):
            return kind, (), vars(value)  # its __getattr__ needs the constructor to have run
        if str(kind.__module__).startswith("fastapi."):  # its routers guard their caches with locks
            self._cache_locks.update(
                id(v) for v in getattr(value, "__dict__", {}).values() if type(v) is _LOCK
            )
        try:
            return super().reducer_override(value)
        except NameError:  # cloudpickle has read a function's annotations
            if not isinstance(value, FunctionType):
                raise
            value.__annotations__ = annotations_of(value)
            return super().reducer_override(value)


def pack(bound: Bound) -> bytes:
    """It includes this process's import path, or a replica would have that of whoever started Serve."""
    resolve_annotations(bound.target)
    try:
        _Pickler(code := io.BytesIO()).dump(
            (bound.target, bound.args, bound.kwargs, bound.options.user_config)
        )
    except Exception as error:
        raise TypeError(f"{bound.options.name} or its arguments would not pickle: {error}") from error
    return pickle.dumps(([os.path.abspath(entry) for entry in sys.path], code.getvalue()))


def unpack(packed: bytes) -> Code:
    entries, code = pickle.loads(packed)
    sys.path[:] = dict.fromkeys([*filter(os.path.exists, entries), *sys.path])
    return Code(*pickle.loads(code))
