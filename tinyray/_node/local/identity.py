"""Makes `current.client` that of the worker whose thread asks. Outside local mode it is a plain global."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from tinyray._core_worker import current
from tinyray._core_worker.blocking import BlockingClient

worker_client: ContextVar[BlockingClient | None] = ContextVar("tinyray_worker", default=None)


def _own_client() -> BlockingClient | None:
    """A thread that a task started, perhaps in a pool, can outlive its worker and serve the driver."""
    inherited: BlockingClient | None = getattr(threading.current_thread(), "_tinyray_client", None)
    return worker_client.get() or (inherited if inherited and not inherited.ended else None)


class _PerThread(ModuleType):
    @property
    def client(self) -> Any:
        return _own_client() or vars(self)["client"]

    @client.setter
    def client(self, client: BlockingClient | None) -> None:
        vars(self)["client"] = client


@contextlib.contextmanager
def clients_by_thread() -> Iterator[None]:
    usual_start = threading.Thread.start

    def start(self: threading.Thread) -> None:  # Python keeps no record of who started a thread
        vars(self)["_tinyray_client"] = _own_client()
        usual_start(self)

    current.__class__ = _PerThread
    threading.Thread.start = start  # type: ignore[method-assign]
    try:
        yield
    finally:
        threading.Thread.start = usual_start  # type: ignore[method-assign]
        current.__class__ = ModuleType
