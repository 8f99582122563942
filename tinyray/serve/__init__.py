"""Serve actors over HTTP, under the names that Ray Serve uses. It needs the `serve` extra."""

from tinyray.serve._api import delete, get_app_handle, run, shutdown, start, status
from tinyray.serve._deployment import Application, Deployment, deployment
from tinyray.serve._handle import DeploymentHandle, DeploymentResponse
from tinyray.serve._router import BackPressureError
from tinyray.serve._status import ApplicationStatus, ProxyStatus, ReplicaStatus, ServeStatus

__all__ = [
    "Application",
    "ApplicationStatus",
    "BackPressureError",
    "Deployment",
    "DeploymentHandle",
    "DeploymentResponse",
    "ProxyStatus",
    "ReplicaStatus",
    "ServeStatus",
    "delete",
    "deployment",
    "get_app_handle",
    "run",
    "shutdown",
    "start",
    "status",
]
