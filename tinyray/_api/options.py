"""The options of tasks, actors and methods: which exist, and how each is checked."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from tinyray._api import checks, demands
from tinyray._model.specs import CallSpec
from tinyray._objects.serialization import dump_code

Options = dict[str, Any]
Checks = Mapping[str, Callable[[str, Any], Any]]


def _exceptions(name: str, value: Any) -> bool | tuple[type[BaseException], ...]:
    if isinstance(value, bool):
        return value
    if isinstance(value, list | tuple) and all(
        isinstance(c, type) and issubclass(c, BaseException) for c in value
    ):
        return tuple(value)
    raise TypeError(f"{name} must be True, False or a list of exception classes, not {value!r}")


def _returns(name: str, value: Any) -> int | str:
    return (
        _one_of("streaming", "dynamic")(name, value) if isinstance(value, str) else checks.whole(name, value)
    )


def _backpressure(name: str, value: Any) -> int:
    return 0 if value == -1 else checks.whole(name, value, least=1)


def _one_of(*choices: str) -> Callable[[str, Any], str]:
    def check(name: str, value: Any) -> str:
        if value not in choices:
            raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")
        return str(value)

    return check


_CALLS: Checks = {
    "name": checks.text,
    "num_returns": _returns,
    "retry_exceptions": _exceptions,
    "_generator_backpressure_num_objects": _backpressure,
}

FOR_TASKS: Checks = {**demands.CHECKS, **_CALLS, "max_retries": checks.limit, "max_calls": checks.whole}
FOR_METHODS: Checks = {**_CALLS, "max_task_retries": checks.limit}
FOR_ACTORS: Checks = {
    **demands.CHECKS,
    "name": checks.text,
    "namespace": checks.text,
    "lifetime": _one_of("detached", "non_detached"),
    "get_if_exists": checks.flag,
    "max_restarts": checks.limit,
    "max_task_retries": checks.limit,
    "max_concurrency": functools.partial(checks.whole, least=1),
    "async_backend": _one_of("asyncio", "trio"),
}


def merged(base: Options, given: Options, table: Checks, kind: str) -> Options:
    """`given` is checked. None stands for an option's default."""
    options = dict(base)
    for name, value in given.items():
        if name not in table:
            raise ValueError(checks.unknown(f"an option for {kind}", name, table))
        if value is None:
            options.pop(name, None)
        else:
            options[name] = table[name](name, value)
    demands.check_together(options)
    return options


def call_spec(options: Options, name: str, target: bytes | str) -> CallSpec:
    retried, returns = options.get("retry_exceptions", False), options.get("num_returns", 1)
    return CallSpec(
        name=options.get("name", name),
        target=target,
        num_returns=1 if isinstance(returns, str) else returns,
        retry_exceptions=retried if isinstance(retried, bool) else dump_code(retried),
        # GPU libraries keep their memory, and read CUDA_VISIBLE_DEVICES only once.
        max_calls=options.get("max_calls", 1 if options.get("num_gpus") else 0),
        yields=returns if returns in ("streaming", "dynamic") else None,
        backpressure=options.get("_generator_backpressure_num_objects", 0),
    )


def for_code(function: Callable[..., Any]) -> Options:
    """The defaults that follow from how a function is written."""
    yields = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    return {"num_returns": "streaming"} if yields else {}
