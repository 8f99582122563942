"""What `serve.status()` returns."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

Health = Literal["STARTING", "HEALTHY", "UNHEALTHY", "DRAINING"]


class StatusName(str):
    """Plain text that can also be read as Ray Serve's enums are."""

    @property
    def value(self) -> str:
        return str(self)

    name = value


class ReplicaState:
    """The keys of a deployment's `replica_states`."""

    STARTING = StatusName("STARTING")
    RUNNING = StatusName("RUNNING")
    STOPPING = StatusName("STOPPING")


@dataclass(frozen=True)
class ProxyStatus:
    """It equals the name of its status, which is all that Ray Serve gives for a proxy."""

    STARTING: ClassVar = StatusName("STARTING")
    HEALTHY: ClassVar = StatusName("HEALTHY")
    UNHEALTHY: ClassVar = StatusName("UNHEALTHY")
    DRAINING: ClassVar = StatusName("DRAINING")

    status: StatusName  # a `Health`
    host: str
    port: int | None
    pid: int | None
    message: str

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if isinstance(other, ProxyStatus) else self.status == other

    def __hash__(self) -> int:
        return hash(self.status)


@dataclass(frozen=True)
class ReplicaStatus:
    status: Health
    node_id: str | None
    pid: int | None
    message: str


@dataclass(frozen=True)
class DeploymentStatus:
    UPDATING: ClassVar = StatusName("UPDATING")
    HEALTHY: ClassVar = StatusName("HEALTHY")
    UNHEALTHY: ClassVar = StatusName("UNHEALTHY")
    UPSCALING: ClassVar = StatusName("UPSCALING")
    DOWNSCALING: ClassVar = StatusName("DOWNSCALING")
    DEPLOY_FAILED: ClassVar = StatusName("DEPLOY_FAILED")  # never reported: `run` raises and rolls back

    status: StatusName
    replica_states: dict[StatusName, int]  # how many are STARTING, RUNNING and STOPPING
    message: str
    replicas: list[ReplicaStatus]


@dataclass(frozen=True)
class ApplicationStatus:
    DEPLOYING: ClassVar = StatusName("DEPLOYING")
    RUNNING: ClassVar = StatusName("RUNNING")
    UNHEALTHY: ClassVar = StatusName("UNHEALTHY")
    DELETING: ClassVar = StatusName("DELETING")
    # Programs compare with these two, which are never reported: a `run` that fails raises and rolls back.
    NOT_STARTED: ClassVar = StatusName("NOT_STARTED")
    DEPLOY_FAILED: ClassVar = StatusName("DEPLOY_FAILED")

    status: StatusName
    route_prefix: str | None
    replicas: list[ReplicaStatus]  # of all its deployments
    deployments: dict[str, DeploymentStatus] = field(default_factory=dict)  # the ingress comes first
    message: str = ""
    last_deployed_time_s: float = 0


@dataclass(frozen=True)
class ServeStatus:
    """Proxies by their node's id, and applications by name."""

    proxies: dict[str, ProxyStatus] = field(default_factory=dict)
    applications: dict[str, ApplicationStatus] = field(default_factory=dict)
