"""Finds out why something will not pickle."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any, TextIO

from tinyray._objects.serialization import dump

__all__ = ["FailureTuple", "inspect_serializability"]


class FailureTuple:
    """`obj` will not pickle. `parent` holds it, and `path` has the names that lead to it."""

    def __init__(self, obj: Any, path: tuple[str, ...], parent: Any) -> None:
        self.obj, self.path, self.parent = obj, path, parent

    def __repr__(self) -> str:
        return " -> ".join((*self.path, repr(self.obj)))


def inspect_serializability(
    base_obj: Any, name: str | None = None, depth: int = 3, print_file: TextIO | None = None
) -> tuple[bool, set[FailureTuple]]:
    """Whether it pickles, and which parts up to `depth` levels down do not. Those are also printed."""
    failures = list(_failures(base_obj, () if name is None else (name,), None, depth))
    for failure in failures:
        print(f"will not pickle: {failure}", file=print_file)
    return not failures, set(failures)


def _failures(value: Any, path: tuple[str, ...], parent: Any, depth: int) -> Iterator[FailureTuple]:
    try:
        dump(value)
    except Exception:
        parts = _parts(value).items() if depth > 0 else ()
        inner = [
            found for key, part in parts for found in _failures(part, (*path, str(key)), value, depth - 1)
        ]
        yield from inner or [FailureTuple(value, path, parent)]


def _parts(value: Any) -> dict[Any, Any]:
    if inspect.isfunction(value):
        used = inspect.getclosurevars(value)
        return {**used.globals, **used.nonlocals}
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple | set):
        return dict(enumerate(value))
    return {
        key: part
        for key, part in inspect.getmembers_static(value)
        if inspect.isfunction(part) or not (key.startswith("__") or hasattr(part, "__get__"))
    }
