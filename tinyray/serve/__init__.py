"""Serve actors over HTTP, under the names that Ray Serve uses. It needs the `serve` extra."""

from tinyray.serve import config, exceptions, handle, metrics, schema
from tinyray.serve._api import (
    RunTarget,
    delete,
    get_app_handle,
    get_deployment_handle,
    run,
    run_many,
    shutdown,
    shutdown_async,
    start,
    status,
)
from tinyray.serve._batching import batch
from tinyray.serve._context import ReplicaContext, get_multiplexed_model_id, get_replica_context
from tinyray.serve._deployment import Application, Deployment, deployment
from tinyray.serve._handle import DeploymentHandle, DeploymentResponse, DeploymentResponseGenerator
from tinyray.serve._ingress import ingress
from tinyray.serve._multiplexing import multiplexed
from tinyray.serve._status import ApplicationStatus, DeploymentStatus, ProxyStatus, ReplicaStatus, ServeStatus
from tinyray.serve.config import HTTPOptions
from tinyray.serve.exceptions import BackPressureError

__all__ = [
    "Application",
    "ApplicationStatus",
    "BackPressureError",
    "Deployment",
    "DeploymentHandle",
    "DeploymentResponse",
    "DeploymentResponseGenerator",
    "DeploymentStatus",
    "HTTPOptions",
    "ProxyStatus",
    "ReplicaContext",
    "ReplicaStatus",
    "RunTarget",
    "ServeStatus",
    "batch",
    "config",
    "delete",
    "deployment",
    "exceptions",
    "get_app_handle",
    "get_deployment_handle",
    "get_multiplexed_model_id",
    "get_replica_context",
    "handle",
    "ingress",
    "metrics",
    "multiplexed",
    "run",
    "run_many",
    "schema",
    "shutdown",
    "shutdown_async",
    "start",
    "status",
]
