"""The functions on actors that are stricter in Ray than in tinyray."""

from __future__ import annotations

import weakref
from typing import Any

import tinyray
from tinyray._api import checks
from tinyray._compat.alias.exceptions import ActorHandleNotFoundError
from tinyray._compat.alias.options import method_options
from tinyray._core_worker import current
from tinyray._core_worker.ref import ObjectRef
from tinyray._model.members import NOBODY
from tinyray.actor import ActorHandle, ActorMethod, exit_actor  # noqa: F401 (stored code names it here)

__all__ = ["method"]


def method(*targets: Any, **given: Any) -> Any:
    for name in given.keys() - method_options.keys():
        known = checks.unknown("an option", name, method_options)
        raise AssertionError(f"Unexpected keyword argument: {known}")
    return tinyray.method(*targets, **given)


class _WeakHandle(ActorHandle[Any]):
    """A handle that does not keep its actor alive."""

    def __init__(self, handle: ActorHandle[Any]) -> None:
        ref = handle._actor_ref
        self._actor_interface, self._held = handle._actor_interface, (weakref.ref(ref), ref._worker, ref._id)

    @property
    def _actor_ref(self) -> Any:  # type: ignore[override]
        weak, core, actor_id = self._held
        if ref := weak():
            return ref
        return core.adopt((actor_id, NOBODY))

    def __getattr__(self, name: str) -> ActorMethod:
        found = super().__getattr__(name)
        vars(self).pop(name, None)  # a cached method would keep the actor alive
        return found


def get_actor(name: str, namespace: str | None = None) -> ActorHandle[Any]:
    """In the process that made the actor, this handle does not keep it alive."""
    handle = tinyray.get_actor(name, namespace)
    core = current.find()  # there is none under `testing.explore`
    return _WeakHandle(handle) if core and handle._actor_ref._owner is core.me.peer else handle


def kill(actor: Any, *, no_restart: bool = True, **more: Any) -> None:
    ref = actor._actor_ref if isinstance(actor, ActorHandle) else None
    if type(ref) is ObjectRef and ref._worker is not current.find():  # `testing.explore` checks its own refs
        raise ActorHandleNotFoundError(f"{actor!r} belongs to an earlier session, and ended with it")
    tinyray.kill(actor, no_restart=bool(no_restart), **more)
