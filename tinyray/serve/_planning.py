"""Turns an application into what the controller stores: a version, and the code of its deployments."""

from __future__ import annotations

import dataclasses
import time
import uuid
from collections.abc import Mapping
from typing import Any, NamedTuple

from tinyray.serve._deployment import Application, flatten
from tinyray.serve._handle import DeploymentHandle
from tinyray.serve._options import LoggingConfig
from tinyray.serve._packing import pack
from tinyray.serve._state import Part, Version

Logging = Mapping[str, Any] | LoggingConfig | None


class Plan(NamedTuple):
    version_id: str
    version: Version
    code: dict[str, bytes]  # by part


def plan(root: Application, app: str, route_prefix: str | None, logging_config: Logging) -> Plan:
    version_id = uuid.uuid4().hex[:12]
    deployments = flatten(root, lambda bound: DeploymentHandle(app)._with(_deployment=bound.options.name))
    parts, code = [], {}
    depths: dict[str, int] = {}
    for number, bound in enumerate(reversed(deployments)):  # callers first
        depth = depths.get(bound.options.name, 0)
        for callee in bound.callees:
            depths[callee] = max(depths.get(callee, 0), depth + 1)
        logging: Any = bound.options.logging_config or logging_config
        # The options are stored as JSON, so `user_config` is pickled with the code instead.
        options = dataclasses.replace(bound.options, user_config=None, logging_config=logging)
        count = options.num_replicas
        if scaling := options.autoscaling_config:
            count = scaling.min_replicas if scaling.initial_replicas is None else scaling.initial_replicas
        parts.append(Part(f"{version_id}.{number}" if number else version_id, options, depth, count, count))
        code[parts[-1].id] = pack(bound)
    return Plan(version_id, Version(app, route_prefix, parts, time.time()), code)
