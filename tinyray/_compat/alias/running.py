"""Grafts on a worker: where the outcome of a call in Ray is not the one that tinyray would give."""

from __future__ import annotations

import inspect
import itertools
import os
import sys
from collections.abc import Iterator
from typing import Any

from tinyray._compat.alias.actor import exited_in
from tinyray._core_worker.ref import DynamicObjectRefGenerator
from tinyray._core_worker.tasks import CANCELLED
from tinyray._model.payloads import Failure
from tinyray._objects.serialization import dump_error
from tinyray._worker import tracebacks
from tinyray._worker.execution import Executor, Outcome
from tinyray._worker.inbox import Call
from tinyray._worker.runner import MainThread
from tinyray._worker.streaming import Streamer
from tinyray.exceptions import RayError

_returned, _raised, _stream = Executor.returned, MainThread.raised, Streamer.run


def _has_exited(executor: Executor, call: Call) -> bool:
    return call.task_id in exited_in or executor._client.peer.id in exited_in


def returned(executor: Executor, call: Call, value: Any) -> Outcome:
    if exited_in and _has_exited(executor, call):
        sys.exit(0)
    if call.cancelled and (actor := executor._client.actor) and not actor[0].async_backend:
        return CANCELLED, 0, ()
    if isinstance(value, RayError) and not call.spec.full_name.startswith("tinyray."):
        return dump_error(value), 0, ()
    if inspect.isgenerator(value) and call.spec.num_returns:
        return _yielded(executor, call, value)
    return _returned(executor, call, value)


def _yielded(executor: Executor, call: Call, items: Iterator[Any]) -> Outcome:
    """With a number for `num_returns`, spare items are dropped, and an error takes only the missing ones."""
    count, values = call.spec.num_returns, []
    try:
        for item in itertools.islice(items, count):
            values.append(item)
        if len(values) < count:
            raise ValueError(f"Task returned {len(values)} objects, but num_returns={count}")
    except Exception as error:
        failure, is_retried, _ = executor.raised(call, error)
        if is_retried or not values:
            raise
        assert isinstance(failure, Failure)
        missing = count - len(values)
        results, flags, refs = _returned(executor, call, values + [None] * missing)
        assert not isinstance(results, Failure)
        return [*results[:-missing], *[failure] * missing], flags, refs
    return _returned(executor, call, values[0] if count == 1 else values)


def stream(streamer: Streamer, items: Any) -> object:
    """A dynamic generator's error follows its items, as a streaming one's does."""
    client, spec = streamer._client, streamer._call.spec
    if spec.yields != "dynamic":
        return _stream(streamer, items)
    refs = DynamicObjectRefGenerator()
    try:
        for item in items:
            refs.append(client.values.put(item))
    except Exception as error:
        if spec.retry_exceptions:
            raise
        refs.append(failed := client.new_ref())
        failed._payload = dump_error(tracebacks.as_task_error(error, spec.name, client.node.ip))
    return refs


def raised(main: MainThread, call: Call, error: BaseException) -> Outcome | None:
    if exited_in and _has_exited(main.executor, call):
        error = SystemExit(0)
    elif type(error).__name__ == ("CancelledError" if _is_async(main) else "KeyboardInterrupt"):
        call.cancelled = True  # Ray takes every interrupt for a cancel
    return _raised(main, call, error)


def _is_async(main: MainThread) -> bool:
    return bool(main.client.actor and main.client.actor[0].async_backend)


def heading(name: str, ip: str, actor: object) -> str:
    try:
        more = "" if actor is None else f", repr={actor!r}"
    except Exception:
        more = ""
    return f"ray::{name}() (pid={os.getpid()}, ip={ip}{more})"


GRAFTS: dict[object, dict[str, Any]] = {
    Executor: {"returned": returned},
    MainThread: {"raised": raised},
    Streamer: {"run": stream},
    tracebacks: {"heading": heading},
}
