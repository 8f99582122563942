"""The two ends of running a call: from payloads to arguments, and from an outcome to payloads."""

from __future__ import annotations

import inspect
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from typing import Any

from tinyray._boundary import commit
from tinyray._core_worker.parts import Parts
from tinyray._core_worker.ref import DynamicObjectRefGenerator, Ref
from tinyray._core_worker.task import CANCELLED
from tinyray._core_worker.values import pickle_or_explain, unpickle
from tinyray._model.ids import object_id
from tinyray._model.payloads import Dependencies, Failure, Payload, RefName, Stored, refs_in, result_key
from tinyray._model.recent import Recent
from tinyray._model.specs import Arguments
from tinyray._objects.classes import keep
from tinyray._objects.serialization import dump_error, load_error
from tinyray._process import gpu
from tinyray._wire.calls import CLOSED, MAX_CODES, RETRYABLE, STORED, LeaseTerms
from tinyray._worker.inbox import CHECK_NODE, Call, Inbox
from tinyray._worker.streaming import GeneratorClosed, Streamer, as_async
from tinyray._worker.tracebacks import describe
from tinyray.exceptions import GetTimeoutError, RayError, RaySystemError, RayTaskError, TaskCancelledError

Outcome = tuple[Sequence[Payload] | Failure, int, Sequence[Ref]]  # results, flags, and the refs in them

_INTERRUPTS = ("KeyboardInterrupt", "CancelledError")
_BUILTIN_METHODS: dict[str, Callable[..., Any]] = {
    "__ray_terminate__": lambda _: sys.exit(0),
    "__ray_ready__": lambda _: True,
    "__ray_call__": lambda actor, function, /, *args, **kwargs: function(actor, *args, **kwargs),
}


class Executor:
    def __init__(self, core: Parts, inbox: Inbox) -> None:
        self.instance: Any = None
        self._core = core
        self._inbox = inbox
        self._functions: Recent[bytes, Callable[..., Any]] = Recent(MAX_CODES)
        self._call_counts: Recent[bytes, int] = Recent()

    def prepare(self, call: Call) -> tuple[Callable[..., Any], Sequence[Any], dict[str, Any]]:
        spec = call.spec
        if isinstance(target := spec.target, str):
            if target in _BUILTIN_METHODS or target in getattr(self.instance, "__dict__", ()):
                function = _method_of_class(self.instance, target)
            else:
                function = getattr(self.instance, target)
        else:
            if call.terms is not self._core.me.terms:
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
        keep(cls := load_code(code))
        args, kwargs = self.arguments(given.values, given.dependencies)
        if not inspect.iscoroutinefunction(cls.__init__):
            self.instance = cls(*args, **kwargs)
            return None
        self.instance = cls.__new__(cls, *args, **kwargs)
        return self.instance.__init__(*args, **kwargs)

    def enter_lease(self, terms: LeaseTerms | None) -> None:
        assert terms is not None
        me = self._core.me
        if me.terms is None and not me.actor:
            self._core.loop.spawn(self._core.store.reserve_soon)
        me.terms = terms
        if terms.gpu_ids:  # a worker serves one set of devices for all its life
            os.environ[gpu.VARIABLE] = ",".join(gpu.names_of(terms.gpu_ids, me.node, me.job.environment))

    def arguments(self, payload: Payload, dependencies: Dependencies) -> tuple[list[Any], dict[str, Any]]:
        if not payload:
            return [], {}
        core = self._core
        payloads = [payload, *(value for _, value in dependencies)]
        stored = [payload for payload in payloads if type(payload) is Stored]
        views = iter(core.values.open(stored, None) if stored else ())
        values = []
        for payload in payloads:
            refs: Sequence[Ref] = ()
            if type(payload) is Failure:
                raise load_error(payload)
            if type(payload) is not bytes and (names := refs_in(payload)):
                with commit:
                    refs = [core.references.adopt(name) for name in names]
            values.append(unpickle(payload, next(views) if type(payload) is Stored else None, refs))
        args, kwargs = list(values[0][0]), values[0][1]
        for (key, _), value in zip(dependencies, values[1:], strict=True):
            (args if isinstance(key, int) else kwargs)[key] = value  # type: ignore[index]
        return args, kwargs

    def stream(self, call: Call, items: Any, flush: Callable[[Call], None]) -> object:
        """Run a generator, and return the call's own result."""
        if call.spec.yields == "dynamic":
            return DynamicObjectRefGenerator(map(self._core.values.put, items))
        Streamer(self._core, call, flush).run(items)
        return None

    async def stream_async(self, call: Call, items: Any, flush: Callable[[Call], None]) -> object:
        if call.spec.yields == "dynamic":
            return DynamicObjectRefGenerator([self._core.values.put(item) async for item in as_async(items)])
        await Streamer(self._core, call, flush).run_async(items)
        return None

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
        keys: list[bytes] = []
        call.unsent_keys = keys
        results = [
            self._core.values.result(
                one, result_key(object_id(call.task_id, i), call.attempt), call.caller.peer, keys
            )
            for i, one in enumerate(all_pickled)
        ]
        refs = [ref for one in all_pickled if not isinstance(one, bytes) for ref in one.refs]
        return results, STORED if keys else 0, refs

    def raised(self, call: Call, error: BaseException) -> Outcome:
        if isinstance(error, GeneratorClosed):
            return CANCELLED, CLOSED, ()
        spec = call.spec
        cause = error.cause if isinstance(error, RayTaskError) else error
        if call.cancelled and type(error).__name__ in _INTERRUPTS:
            cause = TaskCancelledError("the task was cancelled")
        retried = spec.retry_exceptions
        is_retryable = isinstance(error, pickle.loads(retried)) if isinstance(retried, bytes) else retried
        is_ours = isinstance(cause, RayError) and not isinstance(cause, TaskCancelledError | GetTimeoutError)
        flags = RETRYABLE * is_retryable | CHECK_NODE * is_ours
        return dump_error(RayTaskError(spec.name, self.describe(error, spec.name), cause)), flags, ()

    def describe(self, error: BaseException, name: str) -> str:
        return describe(error, f"{name}() failed (pid={os.getpid()}, ip={self._core.me.node.ip})")


def _method_of_class(instance: object, name: str) -> Any:
    """A handle calls the class's method, even if the instance has an attribute of that name."""
    method = _BUILTIN_METHODS.get(name) or inspect.getattr_static(type(instance), name)
    return method.__get__(instance, type(instance)) if hasattr(method, "__get__") else method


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
        raise wrong_count(count, len(values))
    return values


def wrong_count(wanted: int, given: int) -> ValueError:
    return ValueError(f"num_returns={wanted} needs that many values, and the call gave {given}")
