"""Identifiers. They come from an injected generator, so that a simulation can replay them."""

from random import Random

OBJECT_ID_BYTES = 28


def new_id(random: Random) -> str:
    return random.randbytes(16).hex()


def object_id(task_id: bytes, index: int) -> bytes:
    return task_id + index.to_bytes(4)


def task_of(object_id: bytes) -> bytes:
    return object_id[:-4]
