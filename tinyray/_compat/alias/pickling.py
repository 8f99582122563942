"""`ray.cloudpickle`, which obeys `register_serializer`."""

from __future__ import annotations

import io
from typing import Any

from tinyray._objects.serialization import CodePickler
from tinyray.cloudpickle import DEFAULT_PROTOCOL

__all__ = ["dump", "dumps"]


def dump(obj: object, file: Any, protocol: int | None = None, buffer_callback: Any = None) -> None:
    CodePickler(file, DEFAULT_PROTOCOL if protocol is None else protocol, buffer_callback).dump(obj)


def dumps(obj: object, protocol: int | None = None, buffer_callback: Any = None) -> bytes:
    dump(obj, file := io.BytesIO(), protocol, buffer_callback)
    return file.getvalue()
