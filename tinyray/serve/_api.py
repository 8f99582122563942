"""The functions of `tinyray.serve`. Each is a call on the controller."""

from __future__ import annotations

import contextlib
import importlib.util
import logging
import uuid
from collections.abc import Mapping
from typing import Any

import tinyray
from tinyray.actor import ActorHandle
from tinyray.serve import _state
from tinyray.serve._controller import Controller
from tinyray.serve._deployment import Application, Deployment, pack
from tinyray.serve._handle import DeploymentHandle, dismiss_dispatcher
from tinyray.serve._options import HttpOptions, amended, check_route_prefix, check_text
from tinyray.serve._status import ServeStatus

logger = logging.getLogger("tinyray.serve")

_ControllerActor = tinyray.remote(
    name=_state.CONTROLLER,
    namespace=_state.NAMESPACE,
    lifetime="detached",
    get_if_exists=True,
    max_restarts=-1,
    max_task_retries=-1,
    max_concurrency=1_000_000,  # each process that uses a handle keeps a long poll open
)(Controller)


def start(*, http_options: Mapping[str, Any] | None = None) -> None:
    """Start the controller and a proxy on each node, unless they are running. They outlive this job."""
    _start({} if http_options is None else http_options)


def run(target: Application, *, name: str = "default", route_prefix: str | None = "/") -> DeploymentHandle:
    """Deploy an application, or update the one of that name, and return once the new version serves.

    If it fails to start, its error is raised and the earlier version goes on serving.
    """
    if not isinstance(target, Application):
        hint = f": write {target.name}.bind()" if isinstance(target, Deployment) else ""
        raise TypeError(
            f"run() takes what a deployment's bind() returns, not a {type(target).__name__}{hint}"
        )
    check_text("name", name)
    if route_prefix is not None:
        check_route_prefix(route_prefix)
    code = pack(target)
    version = _state.Version(name, route_prefix, target._deployment._options)
    if (error := tinyray.get(_start({}).deploy.remote(uuid.uuid4().hex[:12], version, code))) is not None:
        raise error
    return DeploymentHandle(name)


def get_app_handle(name: str) -> DeploymentHandle:
    check_text("name", name)
    if name not in (running := status().applications):
        raise ValueError(f"no application is named {name!r}: those that run are {list(running)}")
    return DeploymentHandle(name)


def status() -> ServeStatus:
    """It is empty if Serve is not running."""
    controller = _find_controller()
    return ServeStatus() if controller is None else tinyray.get(controller.status.remote())


def delete(name: str) -> None:
    """Remove an application if there is one, and return when its replicas have drained and are gone."""
    check_text("name", name)
    if controller := _find_controller():
        tinyray.get(controller.delete.remote(name))


def shutdown() -> None:
    """End every proxy and replica, and then the controller. Nothing stays in the key-value table."""
    if controller := _find_controller():
        tinyray.get(controller.shutdown.remote())
        tinyray.kill(controller, wait=True)
    dismiss_dispatcher()


def _start(given: Mapping[str, Any]) -> ActorHandle[Any]:
    options = amended(HttpOptions(), given, "http_options")
    for package in ("starlette", "uvicorn", "httptools"):
        if importlib.util.find_spec(package) is None:
            raise ImportError(f"tinyray.serve needs {package}: in the checkout, pip install '.[serve]'")
    controller: ActorHandle[Any] = _ControllerActor.remote()
    in_force = tinyray.get(controller.start.remote(options))
    if isinstance(in_force, Exception):
        tinyray.kill(controller, wait=True)
        raise in_force
    if amended(in_force, given, "http_options") != in_force:
        logger.warning("Serve is running already, and keeps its %s until serve.shutdown()", in_force)
    return controller


def _find_controller() -> ActorHandle[Any] | None:
    with contextlib.suppress(ValueError):
        return tinyray.get_actor(_state.CONTROLLER, _state.NAMESPACE)
    return _ControllerActor.remote() if _state.is_stored() else None  # somebody killed it for good
