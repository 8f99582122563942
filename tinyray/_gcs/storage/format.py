"""The bytes of one stored record: a checksum, and then msgpack as on the wire."""

import struct
import zlib
from typing import Any, NamedTuple

from tinyray._gcs.storage.interface import StorageError
from tinyray._wire.codec import decode, encode

_HEADER = struct.Struct("!I")


class Row(NamedTuple):
    rank: int  # a table's rows come back in the order in which they were first put
    value: Any


def pack(key: str, row: Row) -> bytes:
    body = encode(row)
    return _HEADER.pack(_checksum(key, body)) + body


def unpack(key: str, data: bytes) -> Row:
    try:
        (checksum,) = _HEADER.unpack_from(data)
        body = data[_HEADER.size :]
        if checksum != _checksum(key, body):
            raise ValueError("its checksum is wrong")
        return Row(*decode(body))
    except (struct.error, ValueError, TypeError, KeyError) as error:
        raise StorageError(f"the stored record {key!r} is damaged ({error}); nothing was changed") from None


def _checksum(key: str, body: bytes) -> int:
    return zlib.crc32(body, zlib.crc32(key.encode()))
