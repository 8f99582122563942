"""Messages to the GCS, about the key-value table. A change has an `order_id`, so that it happens once."""

from tinyray._wire.messages.request import Request


class KvGet(Request[bytes | None]):
    namespace: bytes
    key: bytes


class KvKeys(Request[tuple[bytes, ...]]):
    namespace: bytes
    prefix: bytes


class KvPut(Request[int]):
    """The reply is 1 if the key was there already, and otherwise 0."""

    order_id: str
    namespace: bytes
    key: bytes
    value: bytes
    overwrite: bool


class KvDelete(Request[int]):
    """The reply is the number of keys that were deleted."""

    order_id: str
    namespace: bytes
    key: bytes
    by_prefix: bool
