"""What `serve.status()` returns."""

from dataclasses import dataclass, field
from typing import Literal

Health = Literal["STARTING", "HEALTHY", "UNHEALTHY", "DRAINING"]


@dataclass(frozen=True)
class ProxyStatus:
    status: Health
    host: str
    port: int | None
    pid: int | None
    message: str


@dataclass(frozen=True)
class ReplicaStatus:
    status: Health
    node_id: str | None
    pid: int | None
    message: str


@dataclass(frozen=True)
class ApplicationStatus:
    status: Literal["DEPLOYING", "RUNNING", "UNHEALTHY", "DELETING"]
    route_prefix: str | None
    replicas: list[ReplicaStatus]


@dataclass(frozen=True)
class ServeStatus:
    """Proxies by their node's id, and applications by name."""

    proxies: dict[str, ProxyStatus] = field(default_factory=dict)
    applications: dict[str, ApplicationStatus] = field(default_factory=dict)
