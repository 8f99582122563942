"""Frames are msgpack arrays. A record inside one is a map whose key 0 names its class."""

from typing import Any

import msgpack

from tinyray._model.record import RECORD_TYPES, Record

Frame = tuple[Any, ...]

MAX_FRAME_BYTES = 2**31 - 1
_MAX_ITEMS = 2**22

# Tracebacks, paths and environments can hold lone surrogates.
_TEXT = "surrogatepass"


def _from_record(value: object) -> dict[int | str, Any]:
    if not isinstance(value, Record):
        raise TypeError(f"cannot put a {type(value).__name__} in a frame")
    return {0: type(value).__name__, **vars(value)}  # type: ignore[dict-item]


def _to_record(fields: dict[Any, Any]) -> object:
    return RECORD_TYPES[fields.pop(0)](**fields) if 0 in fields else fields


_READING = {"use_list": False, "strict_map_key": False, "object_hook": _to_record, "unicode_errors": _TEXT}


def new_packer() -> Any:
    return msgpack.Packer(default=_from_record, unicode_errors=_TEXT, buf_size=1024)


def new_unpacker() -> Any:
    return msgpack.Unpacker(
        read_size=4096,
        max_buffer_size=MAX_FRAME_BYTES,
        max_array_len=_MAX_ITEMS,
        max_map_len=_MAX_ITEMS,
        **_READING,
    )


def encode(value: object) -> bytes:
    data: bytes = new_packer().pack(value)
    return data


def decode(data: bytes) -> Any:
    return msgpack.unpackb(data, **_READING)
