"""The bytes of one stored record: the format's version, a checksum, and then msgpack as on the wire.

What a release has stored must open in every later one, as `tests/gcs/format_1.json` does. So a field is
never renamed or dropped, and a new one has a default. Any other change needs a new version, with a reader
for the old one and a sample of its own. The header is the same in all versions.
"""

import struct
import zlib
from typing import Any, NamedTuple

from tinyray._gcs.storage.interface import StorageError
from tinyray._wire.codec import decode, encode

VERSION = 1

_HEADER = struct.Struct("!HI")


class Row(NamedTuple):
    rank: int  # a table's rows come back in the order in which they were first put
    value: Any


def pack(key: str, row: Row) -> bytes:
    body = encode(row)
    return _HEADER.pack(VERSION, _checksum(VERSION, key, body)) + body


def unpack(key: str, data: bytes) -> Row:
    version, checksum = _HEADER.unpack_from(data.ljust(_HEADER.size))
    body = data[_HEADER.size :]
    if checksum != _checksum(version, key, body):
        fault = "is damaged"
    elif version > VERSION:
        fault = f"is in format {version}, and this tinyray reads up to format {VERSION}: upgrade it"
    else:
        try:
            return Row(*decode(body))
        except (ValueError, TypeError, KeyError) as error:
            fault = f"is from a newer tinyray ({error}): upgrade this one"
    raise StorageError(f"the stored record {key!r} {fault}. Nothing was changed")


def _checksum(version: int, key: str, body: bytes) -> int:
    return zlib.crc32(body, zlib.crc32(f"{version} {key}".encode()))
