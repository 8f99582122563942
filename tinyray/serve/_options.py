"""The options of a deployment and of the proxies. Each is checked when it is given.

Stored code may hold these objects as an earlier release pickled them, so a new field needs a plain default.
"""

from __future__ import annotations

import dataclasses
import enum
import json
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import tinyray
from tinyray.serve._checks import (
    check_choice,
    check_keys,
    check_number,
    check_path,
    check_text,
    check_whole,
    refuse,
)

T = TypeVar("T", "DeploymentOptions", "HttpOptions", "AutoscalingConfig", "LoggingConfig")

_ACTOR_OPTIONS = (
    "num_cpus",
    "num_gpus",
    "memory",
    "resources",
    "accelerator_type",
    "label_selector",
    "fallback_strategy",
    "runtime_env",
)
_STRATEGIES = ("PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD")
_AUTO_MAX_REPLICAS = 100
_RENAMED = {"target_num_ongoing_requests_per_replica": "target_ongoing_requests"}


class ProxyLocation(enum.StrEnum):
    EveryNode = "EveryNode"
    HeadOnly = "HeadOnly"
    Disabled = "Disabled"


class EncodingType(enum.StrEnum):
    TEXT = "TEXT"
    JSON = "JSON"


@dataclass(frozen=True, kw_only=True)
class AutoscalingConfig:
    """How a deployment's number of replicas follows its load."""

    min_replicas: int = 1
    max_replicas: int = 1
    initial_replicas: int | None = None
    target_ongoing_requests: float = 2
    upscale_delay_s: float = 30
    downscale_delay_s: float = 600
    downscale_to_zero_delay_s: float | None = None
    look_back_period_s: float = 30
    aggregation_function: str = "mean"
    upscaling_factor: float | None = None
    downscaling_factor: float | None = None
    smoothing_factor: float = 1  # with the next two, older names for the factors
    upscale_smoothing_factor: float | None = None
    downscale_smoothing_factor: float | None = None
    metrics_interval_s: float = 10  # it has no effect: routers report at least once a second
    policy: None = None

    def __post_init__(self) -> None:
        refuse("policy", self.policy)
        check_whole("min_replicas", self.min_replicas, 0)
        check_whole("max_replicas", self.max_replicas, max(self.min_replicas, 1))
        if self.initial_replicas is not None:
            check_whole("initial_replicas", self.initial_replicas, self.min_replicas, self.max_replicas)
        check_choice("aggregation_function", self.aggregation_function, ("mean", "max", "min"))
        for name, value in vars(self).items():
            if name.endswith(("_s", "_factor", "_requests")) and value is not None:
                check_number(name, value, may_be_zero=name.endswith("_delay_s"))


@dataclass(frozen=True, kw_only=True)
class LoggingConfig:
    """What Serve's replicas and proxies log, and where."""

    encoding: str = "TEXT"
    log_level: int | str = "INFO"
    logs_dir: str | None = None
    enable_access_log: bool = True
    additional_log_standard_attrs: Sequence[str] = ()

    def __post_init__(self) -> None:
        check_choice("encoding", self.encoding, list(EncodingType))
        if type(self.log_level) is not int:
            check_choice("log_level", self.log_level, logging.getLevelNamesMapping())
        if type(self.enable_access_log) is not bool:
            raise TypeError(f"enable_access_log must be True or False, not {self.enable_access_log!r}")
        known = [*vars(logging.makeLogRecord({})), "message", "asctime"]
        for name in self.additional_log_standard_attrs:
            check_choice("each of additional_log_standard_attrs", name, known)
        # As JSON gives them back, so that a stored one equals what was given.
        object.__setattr__(self, "additional_log_standard_attrs", list(self.additional_log_standard_attrs))
        if self.logs_dir is not None:
            object.__setattr__(self, "logs_dir", os.path.abspath(self.logs_dir))


@dataclass(frozen=True)
class DeploymentOptions:
    name: str
    num_replicas: int = 1
    autoscaling_config: AutoscalingConfig | None = None
    ray_actor_options: dict[str, Any] = field(default_factory=dict)
    max_replicas_per_node: int | None = None
    placement_group_bundles: list[dict[str, float]] | None = None
    placement_group_strategy: str = "PACK"
    user_config: Any = None
    logging_config: LoggingConfig | None = None
    max_ongoing_requests: int = 5
    max_queued_requests: int | None = None
    health_check_period_s: float = 10
    health_check_timeout_s: float = 30
    graceful_shutdown_timeout_s: float = 20
    graceful_shutdown_wait_loop_s: float = 2  # it has no effect: a replica ends as soon as it is idle
    start_timeout_s: float = 300
    max_constructor_retry_count: int = 1

    def __post_init__(self) -> None:
        check_text("name", self.name)
        for name, least in (
            ("num_replicas", 1),
            ("max_ongoing_requests", 1),
            ("max_constructor_retry_count", 1),
        ):
            check_whole(name, getattr(self, name), least)
        for name, least in (("max_queued_requests", -1), ("max_replicas_per_node", 1)):
            if getattr(self, name) is not None:
                check_whole(name, getattr(self, name), least)
        for name, value in vars(self).items():
            if name.endswith("_s"):
                check_number(name, value, may_be_zero=name.startswith("graceful"))
        _convert(self, "autoscaling_config", AutoscalingConfig())
        _convert(self, "logging_config", LoggingConfig())
        self._check_placement()

    def _check_placement(self) -> None:
        check_keys("ray_actor_options", self.ray_actor_options, _ACTOR_OPTIONS)
        tinyray.remote(**self.ray_actor_options)(object)
        try:
            json.dumps(self.ray_actor_options)
        except TypeError as error:
            raise TypeError(f"ray_actor_options must be plain data: {error}") from None
        check_choice("placement_group_strategy", self.placement_group_strategy, _STRATEGIES)
        if (bundles := self.placement_group_bundles) is not None:
            if not (isinstance(bundles, list) and bundles and all(type(b) is dict and b for b in bundles)):
                raise TypeError(
                    f'placement_group_bundles must be a list like [{{"CPU": 1}}], not {bundles!r}'
                )
            for name, amount in (entry for bundle in bundles for entry in bundle.items()):
                check_number(f"{name} in placement_group_bundles", amount, may_be_zero=True)
            if self.max_replicas_per_node:
                raise ValueError("give max_replicas_per_node or placement_group_bundles, not both")


@dataclass(frozen=True)
class HttpOptions:
    """Where the proxies listen, and their limits."""

    host: str = "127.0.0.1"
    port: int = 8000
    max_body_bytes: int = 10 << 20
    root_path: str = ""
    request_timeout_s: float | None = None
    keep_alive_timeout_s: float = 90  # longer than load balancers keep theirs, so they are the ones to close
    location: str = "EveryNode"
    logging_config: LoggingConfig | None = None

    def __post_init__(self) -> None:
        check_text("host", self.host)
        check_whole("port", self.port, 0, 65535)
        check_whole("max_body_bytes", self.max_body_bytes, 0)
        if self.root_path != "":
            check_path("root_path", self.root_path)
        check_number("request_timeout_s", self.request_timeout_s or 0, may_be_zero=True)
        check_number("keep_alive_timeout_s", self.keep_alive_timeout_s)
        check_choice("proxy_location", self.location, list(ProxyLocation))
        _convert(self, "logging_config", LoggingConfig())


def amended(base: T, given: Mapping[str, Any], what: str) -> T:
    """None leaves an option as it is, unless it is the option's default."""
    defaults = {each.name: each.default for each in dataclasses.fields(base)}
    check_keys(what, given, defaults)
    changes = {n: v for n, v in given.items() if n in defaults and (v is not None or defaults[n] is None)}
    return dataclasses.replace(base, **changes)


def amended_deployment(base: DeploymentOptions, given: Mapping[str, Any]) -> DeploymentOptions:
    given = dict(given)
    count, scaling = given.get("num_replicas"), given.get("autoscaling_config")
    if count == "auto":
        del given["num_replicas"]
        if isinstance(scaling, Mapping | None):
            given["autoscaling_config"] = {"max_replicas": _AUTO_MAX_REPLICAS, **(scaling or {})}
    elif count is not None and scaling is not None:
        raise ValueError('with autoscaling_config, leave num_replicas out or make it "auto"')
    return amended(base, given, "a deployment's options")


def _convert(options: object, name: str, defaults: T) -> None:
    """Let a dict stand for a nested set of options."""
    given = getattr(options, name)
    if isinstance(given, Mapping):
        given = {_RENAMED.get(key, key): value for key, value in given.items()}
    if given is not None and not isinstance(given, type(defaults)):
        object.__setattr__(options, name, amended(defaults, given, f"the keys of {name}"))
