"""Options that only Ray has, and those that it checks in another way, or reads off users' code."""

from __future__ import annotations

import functools
import warnings
from typing import Any, NoReturn

from tinyray._api import checks
from tinyray._api.options import FOR_ACTORS, FOR_METHODS, FOR_TASKS
from tinyray._compat.alias.absent import unsupported
from tinyray._compat.alias.annotations import RayDeprecationWarning

__all__ = ["actor_options", "task_options"]

_ON_CODE = (
    "num_returns",
    "max_task_retries",
    "retry_exceptions",
    "concurrency_group",
    "invocation_decorator",
)

_check_returns = FOR_TASKS["num_returns"]


def _only(default: object, name: str, value: object) -> object:
    if value != default:
        raise unsupported(f"{name}={value!r}")
    return value


def _no_store_memory(name: str, value: object) -> NoReturn:
    raise ValueError(f"only an actor takes {name!r}: for tasks it is not implemented")


def _store_memory(name: str, value: object) -> int:
    warnings.warn(f"{name!r} is deprecated, and sets no memory aside", DeprecationWarning, 4)
    return checks.whole(name, value)


def _returns(name: str, value: object) -> object:
    if value == "dynamic":
        warnings.warn("num_returns='dynamic' is deprecated: use 'streaming'", RayDeprecationWarning, 4)
    return _check_returns(name, value)


def _dictionary(name: str, value: object) -> object:
    if not isinstance(value, dict):
        raise TypeError(f"{name} must be a dict, not {value!r}")
    return value


_TUNING = {"enable_task_events": checks.flag, "_labels": _dictionary, "_metadata": _dictionary}
_DEMANDS = {**_TUNING, "num_gpus": checks.quantity}  # 1.5 GPUs are refused only when work is submitted
_CALLS = {**_TUNING, "num_returns": _returns, "_num_objects_per_yield": functools.partial(_only, 1)}

task_options = {**FOR_TASKS, **_DEMANDS, **_CALLS, "object_store_memory": _no_store_memory}
method_options = {
    **FOR_METHODS,
    **_CALLS,
    "tensor_transport": functools.partial(_only, None),
    "_consume_once": functools.partial(_only, False),
}
actor_options = {
    **FOR_ACTORS,
    **_DEMANDS,
    "object_store_memory": _store_memory,
    "enable_tensor_transport": functools.partial(_only, False),
    "_actor_generator_backpressure_num_objects": functools.partial(_only, -1),
}
CHECKS: dict[str, Any] = {
    "remote functions": task_options,
    "actor methods": method_options,
    "actors": actor_options,
}


def on_code(code: object) -> dict[str, Any]:
    """`method.__ray_num_returns__ = 2` is the older way to write `@ray.method(num_returns=2)`."""
    return {name: value for name in _ON_CODE if (value := getattr(code, f"__ray_{name}__", None)) is not None}
