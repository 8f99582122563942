"""Ray detects no deadlock. So that nobody waits for a `DeadlockError`, an actor that waits long says so."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Iterator

import ray

LONG_SECONDS = 10.0

_waits: dict[object, float] = {}  # when each began
_once = threading.Lock()


@contextlib.contextmanager
def watched(timeout: float | None = None) -> Iterator[None]:
    if timeout is not None or not _is_in_an_actor():
        yield
        return
    if _once.acquire(blocking=False):
        threading.Thread(target=_warn_once, name="tinyray-long-waits", daemon=True).start()
    _waits[key := object()] = time.monotonic()
    try:
        yield
    finally:
        del _waits[key]


def _is_in_an_actor() -> bool:
    context = ray.get_runtime_context()
    return bool(context.worker.mode == ray.WORKER_MODE and context.get_actor_id())


def _warn_once() -> None:
    while not any(time.monotonic() - since > LONG_SECONDS for since in _waits.copy().values()):
        time.sleep(LONG_SECONDS / 10)
    logging.getLogger("tinyray").warning(
        "this actor has waited %g s for a result. Deadlock detection is not possible on the Ray engine: "
        "calls that wait for each other get no DeadlockError there, so give such a wait a timeout",
        LONG_SECONDS,
    )
