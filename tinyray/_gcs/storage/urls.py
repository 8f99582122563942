"""From `--storage` and `--storage-namespace` to a back end, which is imported only now."""

from __future__ import annotations

import re
from importlib.util import find_spec
from typing import TYPE_CHECKING

from tinyray._gcs.storage.interface import Storage, StorageError

if TYPE_CHECKING:
    from tinyray._wire.loop import Loop

_FORMS = "memory, sqlite:///PATH, redis://HOST[:PORT][/DB] or rediss://HOST[:PORT][/DB]"


def sqlite_path(url: str) -> str | None:
    """Always absolute, though to SQLAlchemy three slashes begin a relative one."""
    return "/" + url.removeprefix("sqlite:").lstrip("/") if url.startswith("sqlite:///") else None


def open_storage(loop: Loop, url: str, namespace: str | None) -> Storage | None:
    """None for "memory", where the head's own state is all there is. The storage closes with `loop`."""
    if namespace is not None and not re.fullmatch(r"[A-Za-z0-9._-]{1,128}", namespace):
        raise StorageError(
            f"a storage namespace is 1 to 128 letters, digits, '.', '_' or '-', not {namespace!r}"
        )
    if url == "memory":
        if namespace:
            raise StorageError("a storage namespace needs a storage URL: with memory, nothing is stored")
        return None
    if path := sqlite_path(url):
        from tinyray._gcs.storage.sqlite import SqliteStorage

        return SqliteStorage(loop, path, namespace or "default")
    if url.startswith(("redis://", "rediss://")):
        if not namespace:
            raise StorageError("Redis needs an explicit storage namespace, so that no two clusters share one")
        if not find_spec("coredis"):
            raise StorageError("Redis storage needs an extra: in the checkout, pip install '.[redis]'")
        from tinyray._gcs.storage.redis import RedisStorage

        return RedisStorage(loop, url, namespace)
    raise StorageError(f"storage must be {_FORMS}")  # the URL is not quoted, since it may hold a password
