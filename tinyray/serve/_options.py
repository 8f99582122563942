"""The options of a deployment and of the proxies. Each is checked when it is given."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import tinyray

T = TypeVar("T", "DeploymentOptions", "HttpOptions")

_ACTOR_OPTIONS = ("num_cpus", "num_gpus", "memory", "resources", "label_selector", "runtime_env")


@dataclass(frozen=True)
class DeploymentOptions:
    name: str
    num_replicas: int = 1
    ray_actor_options: dict[str, Any] = field(default_factory=dict)
    max_ongoing_requests: int = 5
    max_queued_requests: int = 1000
    health_check_period_s: float = 10
    health_check_timeout_s: float = 30
    graceful_shutdown_timeout_s: float = 20
    start_timeout_s: float = 300

    def __post_init__(self) -> None:
        check_text("name", self.name)
        for name, least in (("num_replicas", 1), ("max_ongoing_requests", 1), ("max_queued_requests", 0)):
            _check_whole(name, getattr(self, name), least)
        for name, value in vars(self).items():
            if name.endswith("_s"):
                _check_seconds(name, value)
        _check_keys("ray_actor_options", self.ray_actor_options, _ACTOR_OPTIONS)
        tinyray.remote(**self.ray_actor_options)(object)
        try:
            json.dumps(self.ray_actor_options)
        except TypeError as error:
            raise TypeError(f"ray_actor_options must be plain data: {error}") from None


@dataclass(frozen=True)
class HttpOptions:
    host: str = "127.0.0.1"
    port: int = 8000
    max_body_bytes: int = 10 << 20

    def __post_init__(self) -> None:
        check_text("host", self.host)
        _check_whole("port", self.port, 0, 65535)
        _check_whole("max_body_bytes", self.max_body_bytes, 0)


def amended(base: T, given: Mapping[str, Any], what: str) -> T:
    """None leaves an option as it is."""
    _check_keys(what, given, list(vars(base)))
    return dataclasses.replace(base, **{name: value for name, value in given.items() if value is not None})


def check_text(name: str, value: object) -> None:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not {value!r}")
    if not value or not value.isprintable():
        raise ValueError(f"{name} must be printable and not empty, not {value!r}")


def check_route_prefix(prefix: str) -> None:
    check_text("route_prefix", prefix)
    if not prefix.startswith("/") or (prefix.endswith("/") and prefix != "/") or set(prefix) & set("{}?#"):
        raise ValueError(f'route_prefix must be "/" or a plain path such as "/shop/cart", not {prefix!r}')


def _check_keys(what: str, given: object, known: Iterable[str]) -> None:
    if not isinstance(given, Mapping):
        raise TypeError(f"{what} must be a dict, not {given!r}")
    for name in given:
        if name not in known:
            raise ValueError(f"{name!r} is not among {what}, which are {', '.join(known)}")


def _check_whole(name: str, value: object, least: int, most: float = math.inf) -> None:
    if type(value) is not int:
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not least <= value <= most:
        bounds = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be {bounds}, not {value}")


def _check_seconds(name: str, value: Any) -> None:
    if type(value) not in (int, float):
        raise TypeError(f"{name} must be a number of seconds, not {value!r}")
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {value}")
