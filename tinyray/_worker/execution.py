"""The two ends of running a call: from payloads to arguments, and from an outcome to payloads."""

from __future__ import annotations

import functools
import inspect
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from typing import Any

from tinyray._core_worker.blocking import BlockingClient
from tinyray._core_worker.ref import Ref
from tinyray._core_worker.values import pickle_or_explain, unpickle
from tinyray._model.ids import object_id
from tinyray._model.payloads import Dependencies, Failure, Payload, RefName, Stored, refs_in, result_key
from tinyray._model.recent import Recent
from tinyray._model.specs import Arguments
from tinyray._objects.serialization import dump_error, load_error
from tinyray._wire.calls import MAX_CODES, RETRYABLE, STORED, LeaseTerms
from tinyray._worker.inbox import Call, Inbox
from tinyray._worker.tracebacks import as_task_error
from tinyray.exceptions import RaySystemError, TaskCancelledError

Outcome = tuple[Sequence[Payload] | Failure, int, Sequence[Ref]]  # results, flags, and the refs in them

_INTERRUPTS = ("KeyboardInterrupt", "CancelledError")
_BUILTIN_METHODS: dict[str, Callable[..., Any]] = {
    "__ray_terminate__": lambda _: sys.exit(0),
    "__ray_ready__": lambda _: True,
    "__ray_call__": lambda actor, function, /, *args, **kwargs: function(actor, *args, **kwargs),
}


class Executor:
    def __init__(self, client: BlockingClient, inbox: Inbox) -> None:
        self.instance: Any = None
        self._client = client
        self._inbox = inbox
        self._functions: Recent[bytes, Callable[..., Any]] = Recent(MAX_CODES)
        self._call_counts: Recent[bytes, int] = Recent()
        self._node_gpus = os.environ.get("CUDA_VISIBLE_DEVICES")

    def prepare(self, call: Call) -> tuple[Callable[..., Any], Sequence[Any], dict[str, Any]]:
        spec = call.spec
        if isinstance(target := spec.target, str):
            builtin = _BUILTIN_METHODS.get(target)
            function = (
                functools.partial(builtin, self.instance) if builtin else getattr(self.instance, target)
            )
        else:
            if call.terms is not self._client.terms:
                self.enter_lease(call.terms)
            if spec.max_calls:
                self._call_counts[target] = self._call_counts.get(target, 0) + 1
                self._inbox.is_retired = self._call_counts[target] >= spec.max_calls
            if (function := self._functions.get(target)) is None:
                function = self._functions[target] = load_code(call.code)
        payload = call.arguments
        if type(payload) is bytes and not call.dependencies:
            args, kwargs = unpickle(payload, None, ()) if payload else ((), {})
            return function, args, kwargs
        call.borrowed = borrowed_in(payload, call.dependencies)
        return function, *self.arguments(payload, call.dependencies)

    def construct(self, code: bytes, given: Arguments) -> Any:
        """For an `async def __init__`, return what is still to be awaited."""
        cls = load_code(code)
        args, kwargs = self.arguments(given.values, given.dependencies)
        if not inspect.iscoroutinefunction(cls.__init__):
            self.instance = cls(*args, **kwargs)
            return None
        self.instance = cls.__new__(cls, *args, **kwargs)
        return self.instance.__init__(*args, **kwargs)

    def enter_lease(self, terms: LeaseTerms | None) -> None:
        assert terms is not None
        had_gpus = self._client.terms and self._client.terms.gpu_ids
        self._client.terms = terms
        self._client.depth = 0 if self._client.actor else terms.depth + 1
        if terms.gpu_ids:
            names = self._node_gpus.split(",") if self._node_gpus else []
            visible = (names[gpu] if gpu < len(names) else str(gpu) for gpu in terms.gpu_ids)
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(visible)
        elif had_gpus and self._node_gpus is None:
            os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        elif had_gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = self._node_gpus or ""

    def arguments(self, payload: Payload, dependencies: Dependencies) -> tuple[list[Any], dict[str, Any]]:
        if not payload:
            return [], {}
        client = self._client
        payloads = [payload, *(value for _, value in dependencies)]
        stored = [payload for payload in payloads if type(payload) is Stored]
        views = iter(client.values.open(stored) if stored else ())
        values = []
        for payload in payloads:
            refs: Sequence[Ref] = ()
            if type(payload) is Failure:
                raise load_error(payload)
            if type(payload) is not bytes and (names := refs_in(payload)):
                with client.guard:
                    refs = [client.ownership.adopt(name) for name in names]
            values.append(unpickle(payload, next(views) if type(payload) is Stored else None, refs))
        args, kwargs = list(values[0][0]), values[0][1]
        for (key, _), value in zip(dependencies, values[1:], strict=True):
            (args if isinstance(key, int) else kwargs)[key] = value  # type: ignore[index]
        return args, kwargs

    def returned(self, call: Call, value: Any) -> Outcome:
        spec = call.spec
        if spec.num_returns == 1:
            pickled = pickle_or_explain(value, "the result of ", spec.name)
            if type(pickled) is bytes:
                return (pickled,), 0, ()
            all_pickled = [pickled]
        else:
            all_pickled = [
                pickle_or_explain(one, "a result of ", spec.name) for one in _split(value, spec.num_returns)
            ]
        client = self._client
        results: list[Payload] = []
        refs: list[Ref] = []
        try:
            for index, pickled in enumerate(all_pickled):
                if isinstance(pickled, bytes):
                    results.append(pickled)
                else:
                    key = result_key(object_id(call.task_id, index), call.attempt)
                    results.append(client.values.result(pickled, key, call.caller.peer))
                    refs += pickled.refs
        except BaseException:
            client.ownership.free_stored(client.node.ref, [r.key for r in results if isinstance(r, Stored)])
            raise
        return results, STORED if Stored in map(type, results) else 0, refs

    def raised(self, call: Call, error: BaseException) -> Outcome:
        spec = call.spec
        was_interrupted = call.cancelled and type(error).__name__ in _INTERRUPTS
        cause = TaskCancelledError("the task was cancelled") if was_interrupted else None
        task_error = as_task_error(error, spec.name, self._client.node.ip, cause, self.instance)
        retried = spec.retry_exceptions
        is_retryable = isinstance(error, pickle.loads(retried)) if isinstance(retried, bytes) else retried
        return dump_error(task_error), RETRYABLE if is_retryable else 0, ()


def borrowed_in(payload: Payload, dependencies: Dependencies) -> list[RefName]:
    return [*refs_in(payload), *(name for _, value in dependencies for name in refs_in(value))]


def load_code(pickled: bytes) -> Any:
    try:
        return pickle.loads(pickled)
    except Exception as error:
        raise RaySystemError(
            f"the code would not load in its worker: {type(error).__name__}: {error}"
        ) from error


def _split(value: Any, count: int) -> Sequence[Any]:
    if count == 0:
        return (None,)
    try:
        values = tuple(value)
    except TypeError:
        if hasattr(value, "__iter__"):
            raise
        values = (value,)
    if len(values) != count:
        raise ValueError(f"Task returned {len(values)} objects, but num_returns={count}")
    return values
