"""A serialized value as it travels. Most are plain `bytes`: a pickle with no buffers and no refs in it."""

from tinyray._model.ids import OBJECT_ID_BYTES, task_of
from tinyray._model.members import NodeRef, Peer
from tinyray._model.record import Record

INLINE_LIMIT = 100 * 1024
RESULT_KEY_BYTES = OBJECT_ID_BYTES + 4

RefName = tuple[bytes, Peer]  # an object's id and its owner


class Inline(Record):
    data: bytes
    buffers: tuple[bytes, ...]
    refs: tuple[RefName, ...]


class Stored(Record):
    """A value in a node's store. `sizes` are those of the pickle and of each buffer after it."""

    key: bytes
    node: NodeRef
    owner: Peer
    sizes: tuple[int, ...]
    refs: tuple[RefName, ...]
    offset: int = -1  # where its block was written, so that a reader on that node need not ask


class Failure(Record):
    """A pickled error, which `get` raises."""

    data: bytes


Payload = bytes | Inline | Stored | Failure
Dependencies = tuple[tuple[int | str, Payload], ...]  # values of ref arguments, by position or keyword


def refs_in(payload: Payload) -> tuple[RefName, ...]:
    return payload.refs if isinstance(payload, Inline | Stored) else ()


def result_key(object_id: bytes, attempt: int) -> bytes:
    """The owner can work this out, and so free what a worker stored just before it died."""
    return object_id + attempt.to_bytes(4)


def and_later_items(key: bytes) -> bytes:
    """To free it is to free this item of a generator, and each later one that the same attempt stores."""
    return key + b"+"


def attempt_of(key: bytes) -> bytes:
    """What the keys of one attempt's results have in common."""
    return task_of(key[:OBJECT_ID_BYTES]) + key[OBJECT_ID_BYTES:]


def size_of(payload: Payload | None) -> int:
    if isinstance(payload, Stored):
        return sum(payload.sizes)
    if isinstance(payload, Inline):
        return len(payload.data) + sum(map(len, payload.buffers))
    return len(payload.data if isinstance(payload, Failure) else payload or b"")
