"""`put`, `get`, `wait` and `cancel`. For speed, their commonest cases go straight to the core worker."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any, TypeVar, cast, overload

from tinyray._api import checks, runtime
from tinyray._core_worker import current
from tinyray._core_worker.generator import ObjectRefGenerator
from tinyray._core_worker.ref import ObjectRef, Ref, raise_unpickling_error

T = TypeVar("T")

_ONLY_REFS = {ObjectRef}
_QUICK_SECONDS = 0.1  # a shorter timeout would notice the wait for a quick reply


def put(value: T) -> ObjectRef[T]:
    """Store a copy of `value`. It lives for as long as any process holds the ref."""
    if isinstance(value, ObjectRef):
        raise TypeError("put() was given an ObjectRef: pass the ref on as it is, or wrap it in a list")
    if (core := current.worker) is None or core.me.ended:
        return runtime.get().put(value)
    ref: ObjectRef[T] = core.values.put(value)
    return ref


@overload
def get(object_refs: ObjectRef[T], *, timeout: float | None = None) -> T: ...


@overload
def get(object_refs: Sequence[ObjectRef[T]], *, timeout: float | None = None) -> list[T]: ...


def get(object_refs: Any, *, timeout: float | None = None) -> Any:
    """Wait for the value of a ref, or for those of a list of refs. A task's error is raised here.

    After `timeout` seconds it raises `GetTimeoutError`, and the tasks go on.
    """
    if timeout is not None:
        timeout = checks.number("timeout", timeout)
    if type(object_refs) is ObjectRef and object_refs._worker is current.worker:
        if object_refs._payload is None and (timeout is None or timeout > _QUICK_SECONDS):
            current.worker.await_quick_reply(object_refs)  # type: ignore[attr-defined]
        if type(payload := object_refs._payload) is not bytes:
            return current.worker.get((object_refs,), timeout)[0]  # type: ignore[attr-defined]
        try:
            return pickle.loads(payload)
        except Exception as error:
            raise_unpickling_error(error)
    if isinstance(object_refs, ObjectRefGenerator):
        return object_refs
    if not isinstance(object_refs, list):
        if not isinstance(object_refs, _ref_types()):
            raise ValueError(f"get() takes an ObjectRef or a list of them, not {_described(object_refs)}")
        return runtime.of(object_refs).get([cast(Ref, object_refs)], timeout)[0]
    if not set(map(type, object_refs)) <= _ONLY_REFS:
        _check_items("get", object_refs, _ref_types())
    return runtime.of(object_refs and object_refs[0]).get(object_refs, timeout)


def wait(
    ray_waitables: list[ObjectRef[T]],
    *,
    num_returns: int = 1,
    timeout: float | None = None,
    fetch_local: bool = True,
) -> tuple[list[ObjectRef[T]], list[ObjectRef[T]]]:
    """Wait until `num_returns` refs are ready. Return those and the rest, each in the order given.

    After `timeout` seconds it returns those that are ready by then. A failed task counts as ready.
    A value is copied to this node only by `get`, whatever `fetch_local` says.
    """
    refs = ray_waitables
    if not isinstance(refs, list):
        raise TypeError(f"wait() takes a list of ObjectRefs, not {_described(refs)}")
    if not (are_plain := set(map(type, refs)) <= _ONLY_REFS):
        _check_items("wait", refs, (ObjectRefGenerator, *_ref_types()))
    timeout = checks.seconds("timeout", timeout)
    if not refs:
        return [], []
    if len(set(refs)) < len(refs):
        raise ValueError("wait() takes a list of unique refs, and this one has a ref twice")
    count = num_returns if type(num_returns) is int else checks.whole("num_returns", num_returns)
    if not 1 <= count <= len(refs):
        raise ValueError(f"num_returns must be from 1 to the number of refs, {len(refs)}, not {num_returns}")
    if are_plain and refs[0]._worker is current.worker:
        return cast("tuple[Any, Any]", current.worker.wait(refs, num_returns, timeout))  # type: ignore[attr-defined]
    return runtime.of(refs[0]).wait(refs, num_returns, timeout, fetch_local)


def cancel(ray_waitable: Ref | ObjectRefGenerator, *, force: bool = False, recursive: bool = True) -> None:
    """Cancel the task behind a ref, and unless `recursive` is False its descendants.

    A task that has not started never will. One that is running gets a KeyboardInterrupt, or with
    `force=True` loses its worker. Nothing happens to one that has finished.
    """
    ref = ray_waitable.completed() if isinstance(ray_waitable, ObjectRefGenerator) else ray_waitable
    if not isinstance(ref, ObjectRef):
        raise TypeError(
            f"cancel() is for object refs, and was given {_described(ref)}; for an actor, use kill()"
        )
    checks.flag("force", force)
    checks.flag("recursive", recursive)
    runtime.of(ref).cancel(ref, force, recursive)


def _ref_types() -> tuple[type, ...]:
    return runtime.active.ref_types if runtime.active else (ObjectRef,)


def _check_items(function: str, items: list[Any], kinds: tuple[type, ...]) -> None:
    for index, item in enumerate(items):
        if not isinstance(item, kinds):
            raise TypeError(
                f"{function}() takes a list of ObjectRefs, but item {index} is {_described(item)}"
            )


def _described(value: object) -> str:
    if isinstance(value, ObjectRef):
        return "a single ObjectRef: write [ref]"
    hint = ": did you forget .remote()?" if hasattr(type(value), "remote") else ""
    return f"a {type(value).__name__}{hint}"
