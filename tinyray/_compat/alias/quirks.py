"""Options that only Ray has, and those that it checks in another way."""

from __future__ import annotations

import functools
import warnings
from typing import Any, NoReturn

from tinyray._api import checks
from tinyray._api.options import FOR_ACTORS, FOR_METHODS, FOR_TASKS
from tinyray._compat.alias.absent import unsupported
from tinyray._compat.alias.annotations import RayDeprecationWarning

_check_returns = FOR_TASKS["num_returns"]


def _only(default: object, name: str, value: object) -> object:
    if value != default:
        raise unsupported(f"{name}={value!r}")
    return value


def _no_store_memory(name: str, value: object) -> NoReturn:
    raise ValueError(f"Setting {name!r} is not implemented for tasks")


def _store_memory(name: str, value: object) -> int:
    warnings.warn(f"Setting {name!r} for actors is deprecated: none is set aside", DeprecationWarning, 4)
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

OPTIONS: list[tuple[Any, dict[str, Any]]] = [
    (FOR_TASKS, {**_DEMANDS, **_CALLS, "object_store_memory": _no_store_memory}),
    (FOR_METHODS, {**_CALLS, "tensor_transport": functools.partial(_only, None)}),
    (FOR_METHODS, {"_consume_once": functools.partial(_only, False)}),
    (FOR_ACTORS, {**_DEMANDS, "object_store_memory": _store_memory}),
    (FOR_ACTORS, {"enable_tensor_transport": functools.partial(_only, False)}),
    (FOR_ACTORS, {"_actor_generator_backpressure_num_objects": functools.partial(_only, -1)}),
]
