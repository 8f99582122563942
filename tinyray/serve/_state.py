"""What is wanted, as the controller stores it in the cluster's key-value table.

Every actor's name follows from this record, and the record is written before the actor is created. So a new
controller finds all that an earlier one started.
"""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass, field
from typing import Any, Literal

from tinyray.experimental.internal_kv import _internal_kv_del, _internal_kv_get, _internal_kv_put
from tinyray.serve._options import DeploymentOptions, HttpOptions

NAMESPACE = "serve"  # of the keys and of the actors' names
CONTROLLER = "controller"
FORMAT = 2

_KEY = "state"

Stage = Literal["starting", "serving", "retiring"]


@dataclass
class Part:
    """One deployment of one version."""

    id: str  # of its code and its replicas; the ingress has that of the version
    options: DeploymentOptions
    depth: int  # the longest chain of deployments from the ingress to this one
    target: int  # how many replicas it should have
    highest_target: int  # so that a new controller also finds those that are on their way out


@dataclass
class Version:
    """One call of `run`. An application has at most one that is starting, and one that is serving."""

    app: str
    route_prefix: str | None
    parts: list[Part]  # the ingress comes first
    deployed_at: float
    stage: Stage = "starting"


@dataclass
class Site:
    """Where a node's proxy listens. The port is 0 until it has found a free one."""

    machine: str
    ip: str
    port: int


@dataclass
class State:
    http: HttpOptions | None = None  # None unless Serve is started
    versions: dict[str, Version] = field(default_factory=dict)
    sites: dict[str, Site] = field(default_factory=dict)  # by node id

    def versions_of(self, app: str, *stages: Stage) -> dict[str, Version]:
        return {
            version_id: version
            for version_id, version in self.versions.items()
            if version.app == app and (not stages or version.stage in stages)
        }

    def retire(self, app: str, *stages: Stage) -> None:
        for version in self.versions_of(app, *stages).values():
            version.stage = "retiring"


def is_stored() -> bool:
    return _internal_kv_get(_KEY, namespace=NAMESPACE) is not None


def load() -> State:
    if (stored := _internal_kv_get(_KEY, namespace=NAMESPACE)) is None:
        return State()
    try:
        record = json.loads(stored)
        if record["format"] not in range(1, FORMAT + 1):
            raise RuntimeError(
                f"Serve's stored state has format {record['format']}, and this tinyray reads up to {FORMAT}"
            )
        versions = record["versions"]
        if record["format"] == 1:
            versions = {version_id: _from_format_1(version_id, **row) for version_id, row in versions.items()}
        return State(
            record["http"] and HttpOptions(**record["http"]),
            {version_id: _read_version(**row) for version_id, row in versions.items()},
            {node_id: Site(**row) for node_id, row in record["sites"].items()},
        )
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise RuntimeError(f"Serve's stored state is damaged: {error!r}") from error


def _from_format_1(version_id: str, options: dict[str, Any], **rest: Any) -> dict[str, Any]:
    """There a version was one deployment. Its code and its replicas keep their names."""
    count = options["num_replicas"]
    part = {"id": version_id, "options": options, "depth": 0, "target": count, "highest_target": count}
    return {**rest, "parts": [part], "deployed_at": 0}


def _read_version(parts: list[dict[str, Any]], **rest: Any) -> Version:
    for row in parts:
        row["options"] = DeploymentOptions(**row["options"])
    return Version(parts=[Part(**row) for row in parts], **rest)


def save(state: State) -> None:
    if state == State():
        _internal_kv_del("", del_by_prefix=True, namespace=NAMESPACE)
    else:
        _internal_kv_put(
            _KEY, json.dumps({"format": FORMAT, **dataclasses.asdict(state)}), namespace=NAMESPACE
        )


def save_code(part_id: str, code: bytes) -> None:
    _internal_kv_put(f"code/{part_id}", code, namespace=NAMESPACE)


def load_code(part_id: str) -> bytes:
    if (code := _internal_kv_get(f"code/{part_id}", namespace=NAMESPACE)) is None:
        raise RuntimeError("this version's code is no longer in the key-value table")
    return code


def delete_code(part_id: str) -> None:
    _internal_kv_del(f"code/{part_id}", namespace=NAMESPACE)
