"""Messages to a raylet, about objects. A pin is named by a client's id and a number of its choosing."""

from tinyray._model.members import NodeRef, Peer
from tinyray._model.payloads import Stored
from tinyray._wire.messages.request import Request


class CreateObject(Request[int]):
    """The reply is an offset in the arena, pinned for the writer."""

    stored: Stored
    client: Peer
    pin: int


class WriteObject(Request[None]):
    """From a writer that cannot map the arena."""

    client_id: str
    pin: int
    start: int
    data: bytes


class PinObjects(Request[tuple[int, ...]]):
    objects: tuple[Stored, ...]
    client: Peer
    first_pin: int


class UnpinObjects(Request[None]):
    client_id: str
    pins: tuple[int, ...]


class FreeObjects(Request[None]):
    keys: tuple[bytes, ...]


class ReadObject(Request[bytes]):
    key: bytes
    start: int
    length: int
    reader: NodeRef


class AdoptObject(Request[None]):
    """Copy it from `stored.node`, and keep it until its owner frees it."""

    stored: Stored


class HoldsObject(Request[bool]):
    key: bytes
