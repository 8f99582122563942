"""For a driver with no node on its host: objects go to and from its node's store in messages."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from tinyray._model.members import NodeRef
from tinyray._model.payloads import Stored
from tinyray._objects.arena import layout, parts, placed_parts
from tinyray._objects.serialization import Pickled
from tinyray._wire import messages as m

CallNode = Callable[[m.Request[Any]], Awaitable[Any]]

_CHUNK_BYTES = 1 << 20


class Ticket:
    """Stands in for a window on the arena: the block is pinned for as long as this exists."""

    def __init__(self, pin: int) -> None:
        self.pin = pin


async def upload(call: CallNode, client_id: str, pin: int, value: Pickled) -> None:
    for offset, part in placed_parts(value):
        for start in range(0, len(part), _CHUNK_BYTES):
            await call(
                m.WriteObject(client_id, pin, offset + start, bytes(part[start : start + _CHUNK_BYTES]))
            )


async def download(call: CallNode, node: NodeRef, stored: Stored) -> list[memoryview]:
    size = layout(stored.sizes)[-1]
    copy = bytearray()
    for start in range(0, size, _CHUNK_BYTES):
        copy += await call(m.ReadObject(stored.key, start, min(_CHUNK_BYTES, size - start), node))
    return parts(copy, 0, stored.sizes)
