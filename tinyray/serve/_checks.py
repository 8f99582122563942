"""Checks of single values. Each error names the option and what it was given."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any

# What Ray Serve takes and tinyray does not.
_REFUSED = {
    "request_router_config": "custom request routers",
    "policy": "custom autoscaling policies",
    "grpc_options": "gRPC",
    "gang_scheduling_config": "gang scheduling",
    "deployment_actors": "deployment actors",
    "backpressure_config": "other answers to overload than 503",
    "placement_group_bundle_label_selector": "labels for a replica's bundles",
    "rolling_update_percentage": "a chosen pace of updates",
    "max_surge_percent": "a chosen pace of updates",
    "external_scaler_enabled": "external scalers",
    "tracing_config": "tracing",
    "middlewares": "middleware in proxies",
    "ssl_certfile": "TLS",
    "ssl_keyfile": "TLS",
}


def check_text(name: str, value: object) -> None:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not {value!r}")
    if not value or not value.isprintable():
        raise ValueError(f"{name} must be printable and not empty, not {value!r}")


def check_path(name: str, path: str) -> None:
    check_text(name, path)
    if not path.startswith("/") or (path.endswith("/") and path != "/") or set(path) & set("{}?#"):
        raise ValueError(f'{name} must be "/" or a plain path such as "/shop/cart", not {path!r}')


def check_keys(what: str, given: object, known: Collection[str]) -> None:
    if not isinstance(given, Mapping):
        raise TypeError(f"{what} must be a dict, not {given!r}")
    for name, value in given.items():
        if name in _REFUSED:
            refuse(name, value)
        elif name not in known:
            listed = ", ".join(key for key in known if key not in _REFUSED) or "none"
            raise ValueError(f"{name!r} is not among {what}, which are {listed}")


def refuse(name: str, value: object) -> None:
    if value:
        raise ValueError(f"{name} is not supported: tinyray's Serve does without {_REFUSED[name]}")


def check_whole(name: str, value: object, least: int, most: float = math.inf) -> None:
    if type(value) is not int:
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not least <= value <= most:
        bounds = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be {bounds}, not {value}")


def check_number(name: str, value: Any, *, may_be_zero: bool = False) -> None:
    if type(value) not in (int, float):
        unit = " of seconds" if name.endswith("_s") else ""
        raise TypeError(f"{name} must be a number{unit}, not {value!r}")
    if not (0 < value < math.inf or (may_be_zero and value == 0)):
        raise ValueError(
            f"{name} must be {'0 or more' if may_be_zero else 'positive'} and finite, not {value}"
        )


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
