"""`put`, `get`, `wait` and `cancel`."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any, TypeVar, cast, overload

from tinyray._api import checks, engines, session
from tinyray._api.generators import ObjectRefGenerator
from tinyray._core_worker import current
from tinyray._core_worker.ref import ObjectRef, Ref

T = TypeVar("T")

_ONLY_REFS = {ObjectRef}


def put(value: T) -> ObjectRef[T]:
    """Store a copy of `value`. It lives for as long as any process holds the ref."""
    if type(value) is ObjectRef:
        raise TypeError("put() was given an ObjectRef: pass the ref on as it is, or wrap it in a list")
    if (client := current.client) is None:
        if engine := engines.other():
            return cast("ObjectRef[T]", engine.call("put", value))
        client = session.client()
    if client.ended:
        client.check_running()
    return client.values.put(value)


@overload
def get(object_refs: ObjectRef[T], *, timeout: float | None = None) -> T: ...


@overload
def get(object_refs: Sequence[ObjectRef[T]], *, timeout: float | None = None) -> list[T]: ...


def get(object_refs: Any, *, timeout: float | None = None) -> Any:
    """Wait for the value of a ref, or for those of a list of refs. A task's error is raised here."""
    if timeout is not None:
        timeout = checks.number("timeout", timeout)
    if type(object_refs) is ObjectRef:
        client = current.client
        if client is None or object_refs._client is not client:
            client = session.client_of([object_refs])
        if type(payload := object_refs._payload) is bytes:
            try:
                return pickle.loads(payload)
            except Exception:
                pass  # the long way round explains it
        return client.get((object_refs,), timeout)[0]
    if current.client is None and (engine := engines.other()):
        return engine.call("get", object_refs, timeout)
    if not isinstance(object_refs, list):
        if isinstance(object_refs, ObjectRefGenerator):
            return object_refs
        raise ValueError(f"get() takes an ObjectRef or a list of them, not {_described(object_refs)}")
    _check_items("get", object_refs)
    return session.client_of(object_refs).get(object_refs, timeout)


def wait(
    ray_waitables: list[ObjectRef[T]],
    *,
    num_returns: int = 1,
    timeout: float | None = None,
    fetch_local: bool = True,
) -> tuple[list[ObjectRef[T]], list[ObjectRef[T]]]:
    """Wait until `num_returns` refs are ready. Return those and the rest, each in the order given.

    A value is copied to this node only by `get`, whatever `fetch_local` says.
    """
    refs = ray_waitables
    if not isinstance(refs, list):
        raise TypeError(f"wait() expected a list of ObjectRefs, not {_described(refs)}")
    if not set(map(type, refs)) <= _ONLY_REFS:
        return _wait_for_others(refs, num_returns, timeout, fetch_local)
    timeout = checks.seconds("timeout", timeout)
    if not refs:
        return [], []
    if len(set(refs)) < len(refs):
        raise ValueError("wait() takes a list of unique refs, and this one has a ref twice")
    if (num_returns if type(num_returns) is int else checks.whole("num_returns", num_returns)) not in range(
        1, len(refs) + 1
    ):
        raise ValueError(f"num_returns must be from 1 to the number of refs, {len(refs)}, not {num_returns}")
    return session.client_of(refs[:1]).wait(refs, num_returns, timeout)


def _wait_for_others(
    items: list[Any], num_returns: int, timeout: float | None, fetch_local: bool
) -> tuple[Any, Any]:
    """Generators, or another engine's refs."""
    if engine := engines.active:
        return tuple(engine.call("wait", items, num_returns, checks.seconds("timeout", timeout), fetch_local))
    refs = [item._next_ref if isinstance(item, ObjectRefGenerator) else item for item in items]
    _check_items("wait", refs)
    item_of = dict(zip(refs, items, strict=True))
    ready, rest = wait(refs, num_returns=num_returns, timeout=timeout)
    return [item_of[ref] for ref in ready], [item_of[ref] for ref in rest]


def cancel(ray_waitable: Ref | ObjectRefGenerator, *, force: bool = False, recursive: bool = True) -> None:
    """Cancel the task behind a ref, and unless `recursive` is False its descendants.

    A task that has not started never will. One that is running gets a KeyboardInterrupt, or with
    `force=True` loses its worker. Nothing happens to one that has finished.
    """
    ref = ray_waitable.completed() if isinstance(ray_waitable, ObjectRefGenerator) else ray_waitable
    if not isinstance(ref, ObjectRef):
        raise TypeError(
            f"cancel() is only supported for object refs, not {_described(ref)}; for an actor, use kill()"
        )
    checks.flag("force", force)
    checks.flag("recursive", recursive)
    if engine := engines.active:
        engine.call("cancel", ref, force=force, recursive=recursive)
        return
    if force and (task := ref._task) and task.plan.code is None:
        raise ValueError("force=True is not supported for actor tasks: use kill() to end the actor")
    session.client_of([ref]).cancel(ref, force, recursive)


def _check_items(function: str, refs: list[Any]) -> None:
    if not set(map(type, refs)) <= _ONLY_REFS:
        index, item = next((i, item) for i, item in enumerate(refs) if type(item) is not ObjectRef)
        raise TypeError(f"{function}() takes a list of ObjectRefs, but item {index} is {_described(item)}")


def _described(value: object) -> str:
    if type(value) is ObjectRef:
        return "a single ObjectRef: write [ref]"
    hint = ": did you forget .remote()?" if hasattr(type(value), "remote") else ""
    return f"a {type(value).__name__}{hint}"
