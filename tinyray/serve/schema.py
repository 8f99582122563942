"""The options of logging, and what `serve.status()` returns."""

from tinyray.serve._options import EncodingType, LoggingConfig
from tinyray.serve._status import ApplicationStatus, DeploymentStatus, ProxyStatus, ReplicaState, ServeStatus

__all__ = [
    "ApplicationStatus",
    "DeploymentStatus",
    "EncodingType",
    "LoggingConfig",
    "ProxyStatus",
    "ReplicaState",
    "ServeStatus",
]
