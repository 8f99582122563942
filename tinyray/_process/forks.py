"""Keeps a user's `fork` from holding our descriptors open, which would hide our death from our peers."""

import contextlib
import os
from typing import Protocol, TypeVar
from weakref import WeakSet


class _Closable(Protocol):
    def close(self) -> object: ...


C = TypeVar("C", bound=_Closable)

_open: WeakSet[_Closable] = WeakSet()


def closed_in_forks(resource: C) -> C:
    _open.add(resource)
    return resource


def _close_all() -> None:
    for resource in list(_open):
        with contextlib.suppress(OSError):
            resource.close()
    _open.clear()


os.register_at_fork(after_in_child=_close_all)
