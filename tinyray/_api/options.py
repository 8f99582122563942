"""The options of tasks, actors and methods: which exist, and how each is checked."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

from tinyray._api import checks, demands
from tinyray._api.wrappers import may_yield, yields
from tinyray._differences import process
from tinyray._model.specs import CallSpec
from tinyray._objects.serialization import dump_code
from tinyray.exceptions import TaskTimeoutError

Options = dict[str, Any]
Checks = Mapping[str, Callable[[str, Any], Any]]

_LONGEST_TIMEOUT_SECONDS = 1e9  # a longer one is no limit, and would overflow a timer


def _exceptions(name: str, value: Any) -> bool | tuple[type[BaseException], ...]:
    if isinstance(value, bool):
        return value
    if isinstance(value, list | tuple) and all(
        isinstance(c, type) and issubclass(c, BaseException) for c in value
    ):
        return tuple(value)
    error = ValueError if isinstance(value, list | tuple) else TypeError
    raise error(f"{name} takes True, False or a list of exception classes, not {value!r}")


def _returns(name: str, value: Any) -> int | str:
    return (
        _one_of("streaming", "dynamic")(name, value) if isinstance(value, str) else checks.whole(name, value)
    )


def _backpressure(name: str, value: Any) -> int:
    return 0 if value == -1 else checks.whole(name, value, least=1)


def _timeout(name: str, value: Any) -> float:
    if checks.number(name, value) == 0:
        raise ValueError(f"{name} must be more than 0 seconds, or None for no limit")
    return 0 if value > _LONGEST_TIMEOUT_SECONDS else float(value)


def _call_name(name: str, value: Any) -> str:
    return "" if value == "" else checks.text(name, value)


def _concurrency_groups(name: str, value: Any) -> dict[str, int]:
    if not isinstance(value, dict):
        raise TypeError(f'{name} must be a dict such as {{"io": 2}}, not {value!r}')
    return {
        checks.text(f"a key of {name}", k): checks.whole(f"{name}[{k!r}]", v, 1) for k, v in value.items()
    }


def _one_of(*choices: str) -> Callable[[str, Any], str]:
    def check(name: str, value: Any) -> str:
        if value not in choices:
            raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")
        return str(value)

    return check


_CALLS: Checks = {
    "name": _call_name,
    "num_returns": _returns,
    "retry_exceptions": _exceptions,
    "timeout": _timeout,
    "_generator_backpressure_num_objects": _backpressure,
}

FOR_TASKS: Checks = {**demands.CHECKS, **_CALLS, "max_retries": checks.limit, "max_calls": checks.whole}
FOR_METHODS: Checks = {**_CALLS, "max_task_retries": checks.limit, "concurrency_group": _call_name}
FOR_ACTORS: Checks = {
    **demands.CHECKS,
    "name": checks.text,
    "namespace": checks.text,
    "lifetime": _one_of("detached", "non_detached"),
    "get_if_exists": checks.flag,
    "max_restarts": checks.limit,
    "max_task_retries": checks.limit,
    "max_concurrency": functools.partial(checks.whole, least=1),
    "concurrency_groups": _concurrency_groups,
    "max_pending_calls": checks.limit,
    "allow_out_of_order_execution": checks.flag,
    "async_backend": _one_of("asyncio", "trio"),
}


def merged(base: Options, given: Options, table: Checks, kind: str) -> Options:
    """`given` is checked. None stands for an option's default."""
    options, table = dict(base), process.differences.options.get(kind, table)
    for name, value in given.items():
        if name not in table:
            choices = checks.unknown("an option", name, table)
            raise ValueError(f"Invalid option keyword {name} for {kind}: {choices}")
        if value is None:
            options.pop(name, None)
        else:
            options[name] = table[name](name, value)
    demands.check_together(options)
    return options


def check_not_given(given: Options, name: str) -> None:
    if given.get(name) is not None:
        raise ValueError(f"{name!r} is fixed by @remote(...), so .options() cannot change it")


def call_spec(options: Options, module: str, name: str, target: bytes | str) -> CallSpec:
    retried, returns = options.get("retry_exceptions", False), options.get("num_returns", 1)
    return CallSpec(
        name=options.get("name") or name,
        target=target,
        num_returns=1 if isinstance(returns, str) else returns,
        retry_exceptions=retried if isinstance(retried, bool) else dump_code(retried),
        # GPU libraries keep their memory, and read CUDA_VISIBLE_DEVICES only once.
        # A task with `max_memory` must not be charged for what an earlier one left.
        max_calls=options.get("max_calls", 1 if options.get("num_gpus") or options.get("max_memory") else 0),
        yields=returns if returns in ("streaming", "dynamic") else None,
        backpressure=options.get("_generator_backpressure_num_objects", 0),
        concurrency_group=options.get("concurrency_group", ""),
        full_name=f"{module}.{name}",
        timeout=options.get("timeout", 0),
        retry_timeouts=not isinstance(retried, bool) and issubclass(TaskTimeoutError, retried),
    )


def decorate_calls(route: Any, options: Options) -> None:
    """Only the alias gives this option."""
    if decorate := options.get("invocation_decorator"):
        route.submit = decorate(route.submit)


def module_of(code: object) -> str:
    """A script goes by its file's name."""
    module = getattr(code, "__module__", None) or ""
    file = getattr(sys.modules.get(module), "__file__", None)
    return (inspect.getmodulename(file) or module) if module == "__main__" and file else module


def check_yields(options: Options, function: Callable[..., Any] | None) -> None:
    if (kind := options.get("num_returns")) in ("streaming", "dynamic") and not may_yield(function):
        raise ValueError(f"num_returns={kind!r} is only for generator functions, and this has no yield")


def for_code(function: Callable[..., Any]) -> Options:
    """The defaults that follow from how a function is written."""
    implied: Options = {"num_returns": "streaming"} if yields(function) else {}
    return implied | process.differences.options_on_code(function)
