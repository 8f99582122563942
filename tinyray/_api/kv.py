"""The cluster's key-value table. Text is stored as UTF-8, and everything comes back as bytes."""

from __future__ import annotations

from tinyray._api import runtime, session

Text = str | bytes

_MAX_KEY_BYTES = 64 << 10
_MAX_VALUE_BYTES = 100 << 20


def _internal_kv_initialized() -> bool:
    """Whether there is a session, and so a table."""
    return session.is_initialized()


def _internal_kv_get(key: Text, *, namespace: Text | None = None) -> bytes | None:
    """The value as bytes, or None if there is no such key."""
    place = _place(namespace, key)
    return runtime.get().kv_get(*place)


def _internal_kv_exists(key: Text, *, namespace: Text | None = None) -> bool:
    """Whether there is such a key."""
    return _internal_kv_get(key, namespace=namespace) is not None


def _internal_kv_list(prefix: Text, *, namespace: Text | None = None) -> list[bytes]:
    """The keys that start with `prefix`."""
    place = _place(namespace, prefix)
    return runtime.get().kv_keys(*place)


def _internal_kv_put(
    key: Text, value: Text, overwrite: bool = True, *, namespace: Text | None = None
) -> bool:
    """Store up to 100 MiB under a key of up to 64 KiB. Return whether the key was there already."""
    entry = (*_place(namespace, key), _as_bytes("value", value, _MAX_VALUE_BYTES))
    return runtime.get().kv_put(*entry, bool(overwrite))


def _internal_kv_del(key: Text, *, del_by_prefix: bool = False, namespace: Text | None = None) -> int:
    """Return how many keys were deleted."""
    place = _place(namespace, key)
    return runtime.get().kv_delete(*place, bool(del_by_prefix))


def _place(namespace: Text | None, key: Text) -> tuple[bytes, bytes]:
    namespace = b"" if namespace is None else namespace
    return _as_bytes("namespace", namespace, _MAX_KEY_BYTES), _as_bytes("key", key, _MAX_KEY_BYTES)


def _as_bytes(name: str, given: object, limit: int) -> bytes:
    data = given.encode() if isinstance(given, str) else given
    if not isinstance(data, bytes):
        raise TypeError(f"the {name} must be str or bytes, not {type(given).__name__}")
    if len(data) > limit:
        raise ValueError(f"the {name} has {len(data):,} bytes, and the limit is {limit:,}")
    return data
