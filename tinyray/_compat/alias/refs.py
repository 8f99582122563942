"""What Ray's refs and generators have beyond tinyray's. In Ray, a ref can be made from its id."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

from tinyray._api.objects import wait
from tinyray._compat.alias import ids
from tinyray._core_worker import current
from tinyray._core_worker.generator import ObjectRefGenerator
from tinyray._core_worker.ref import ObjectRef, Ref, make_ref
from tinyray._model.ids import OBJECT_ID_BYTES
from tinyray._model.members import NOBODY

_NIL = b"\xff" * OBJECT_ID_BYTES
_by_id: dict[bytes, weakref.ref[Ref]] = {}  # those whose id has been given out


def _refuse(ref: object) -> NoReturn:
    raise ValueError(f"{ref!r} was made from an id, so its owner is unknown: it has no owner and no value")


_NO_WORKER: Any = SimpleNamespace(
    pin_for_good=_refuse,
    future=_refuse,
    awaited=_refuse,
    me=SimpleNamespace(is_closed=True, check_usable=_refuse),
)


def remember(ref: Ref) -> None:
    _by_id[ref._id] = weakref.ref(ref, functools.partial(_by_id.pop, ref._id))


def from_id(object_id: object) -> Ref:
    """A process has one instance for each object, so an id gives the ref that exists."""
    if not isinstance(object_id, bytes):
        raise TypeError(f"an ObjectRef is made from bytes, not from {object_id!r}")
    if len(object_id) != OBJECT_ID_BYTES:
        raise ValueError(f"an ObjectRef's ID needs to have length {OBJECT_ID_BYTES}, not {len(object_id)}")
    known, core = _by_id.get(object_id), current.find()
    ref = (known and known()) or (core and core.references.find(object_id))
    remember(ref := ref or make_ref(_NO_WORKER, object_id, NOBODY))
    return ref


def _as_future(ref: Any) -> Any:
    import asyncio

    return asyncio.wrap_future(ref.future())


def _on_completed(ref: Any, callback: Callable[[Any], object]) -> Any:
    ref.future().add_done_callback(lambda done: callback(done.exception() or done.result()))
    return ref


def _next_sync(generator: Any, timeout_s: float | None = None) -> Any:
    is_ready = wait([generator], timeout=None if timeout_s == -1 else timeout_s)[0]
    return next(generator) if is_ready else from_id(_NIL)


ATTRIBUTES: dict[type, dict[str, Any]] = {
    ObjectRef: {
        "from_binary": staticmethod(from_id),
        "from_hex": staticmethod(lambda text: from_id(bytes.fromhex(text))),
        "from_random": staticmethod(lambda: from_id(os.urandom(OBJECT_ID_BYTES))),
        "nil": staticmethod(lambda: from_id(_NIL)),
        "is_nil": lambda ref: ref._id == _NIL,
        "size": staticmethod(lambda: OBJECT_ID_BYTES),
        "task_id": lambda ref: ids.TaskID.from_binary(ref._id[: ids.TaskID.size()]),
        "as_future": _as_future,
        "_on_completed": _on_completed,
    },
    ObjectRefGenerator: {"_generator_ref": property(lambda self: self.completed()), "_next_sync": _next_sync},
}
