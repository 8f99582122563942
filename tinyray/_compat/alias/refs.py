"""Grafts on refs, generators and groups' ids. In Ray, a ref can be made from its id."""

from __future__ import annotations

import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn
from weakref import WeakValueDictionary

from tinyray import ObjectRef, ObjectRefGenerator, wait
from tinyray._compat.alias import ids
from tinyray._core_worker import current
from tinyray._model.ids import OBJECT_ID_BYTES
from tinyray._model.members import NOBODY

_NIL = b"\xff" * OBJECT_ID_BYTES
_initialize = ObjectRef.__init__
_by_id: WeakValueDictionary[bytes, Any] = WeakValueDictionary()  # those whose id has been given out


def _refuse(ref: object) -> NoReturn:
    raise ValueError(f"{ref!r} was made from an id, so its owner is unknown: it has no owner and no value")


_NO_CLIENT: Any = SimpleNamespace(
    pin_for_good=_refuse,
    future=_refuse,
    awaited=_refuse,
    me=SimpleNamespace(is_closed=True, check_usable=_refuse),
)


def _new(cls: type, first: Any, *rest: Any) -> Any:
    """A process has one instance for each object, so an id gives the ref that exists."""
    if rest or cls is not ObjectRef:
        return object.__new__(cls)
    if not isinstance(first, bytes):
        raise TypeError(f"an ObjectRef is made from bytes, not from {first!r}")
    if len(first) != OBJECT_ID_BYTES:
        raise ValueError(f"an ObjectRef's ID needs to have length {OBJECT_ID_BYTES}, not {len(first)}")
    found = _by_id.get(first) or ((core := current.find()) and core.references.find(first))
    return found or _by_id.setdefault(first, ObjectRef(_NO_CLIENT, first, NOBODY))


def _init(ref: Any, first: Any, *rest: Any) -> None:
    if rest:
        _initialize(ref, first, *rest)


def _from_binary(object_id: bytes) -> Any:
    return _new(ObjectRef, object_id)


def _binary(ref: Any) -> bytes:
    _by_id[ref._id] = ref
    return bytes(ref._id)


def _as_future(ref: Any) -> Any:
    import asyncio

    return asyncio.wrap_future(ref.future())


def _on_completed(ref: Any, callback: Callable[[Any], object]) -> Any:
    ref.future().add_done_callback(lambda done: callback(done.exception() or done.result()))
    return ref


def _next_sync(generator: Any, timeout_s: float | None = None) -> Any:
    is_ready = wait([generator], timeout=None if timeout_s == -1 else timeout_s)[0]
    return next(generator) if is_ready else _from_binary(_NIL)


GRAFTS: dict[object, dict[str, Any]] = {
    ids.PlacementGroupID: {
        "from_binary": staticmethod(ids.PlacementGroupID),
        "from_random": staticmethod(lambda: ids.PlacementGroupID(os.urandom(16))),
    },
    ObjectRef: {
        "__new__": staticmethod(_new),
        "__init__": _init,
        "__bytes__": _binary,
        "binary": _binary,
        "hex": lambda ref: _binary(ref).hex(),
        "from_binary": staticmethod(_from_binary),
        "from_hex": staticmethod(lambda text: _from_binary(bytes.fromhex(text))),
        "from_random": staticmethod(lambda: _from_binary(os.urandom(OBJECT_ID_BYTES))),
        "nil": staticmethod(lambda: _from_binary(_NIL)),
        "is_nil": lambda ref: ref._id == _NIL,
        "size": staticmethod(lambda: OBJECT_ID_BYTES),
        "task_id": lambda ref: ids.TaskID.from_binary(ref._id[: ids.TaskID.size()]),
        "as_future": _as_future,
        "_on_completed": _on_completed,
    },
    ObjectRefGenerator: {"_generator_ref": property(lambda self: self.completed()), "_next_sync": _next_sync},
}
