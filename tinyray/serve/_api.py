"""The functions of `tinyray.serve`. Each is a call on the controller."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import importlib.util
import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any

import tinyray
from tinyray.actor import ActorHandle
from tinyray.exceptions import RayError
from tinyray.serve import _state
from tinyray.serve._checks import check_keys, check_path, check_text, refuse
from tinyray.serve._context import current_replica
from tinyray.serve._controller import Controller
from tinyray.serve._deployment import Application, Deployment
from tinyray.serve._dispatcher import Dispatcher
from tinyray.serve._handle import DeploymentHandle
from tinyray.serve._local import run_locally
from tinyray.serve._options import HttpOptions, amended
from tinyray.serve._planning import Logging, plan
from tinyray.serve._status import ServeStatus
from tinyray.serve.exceptions import RayServeException, _NoSuchApplication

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


@dataclasses.dataclass(frozen=True)
class RunTarget:
    """The arguments of one `run`, for `run_many`."""

    target: Application
    name: str = "default"
    route_prefix: str | None = "/"
    logging_config: Logging = None


def start(
    proxy_location: str | None = None,
    http_options: Mapping[str, Any] | HttpOptions | None = None,
    grpc_options: object = None,
    logging_config: Logging = None,
    *,
    detached: bool = True,
) -> None:
    """Start the controller and a proxy on each node, unless they are running. They outlive this job."""
    refuse("grpc_options", grpc_options)
    if isinstance(http_options, HttpOptions):
        http_options = {n: v for n, v in vars(http_options).items() if v != getattr(HttpOptions, n)}
    check_keys("http_options", given := {} if http_options is None else http_options, vars(HttpOptions()))
    more = {"location": proxy_location, "logging_config": logging_config}
    _start({name: value for name, value in (*given.items(), *more.items()) if value is not None})


def run(
    target: Application,
    blocking: bool = False,
    name: str = "default",
    route_prefix: str | None = "/",
    logging_config: Logging = None,
    _local_testing_mode: bool = False,
    external_scaler_enabled: bool = False,
) -> DeploymentHandle[Any]:
    """Deploy an application, or update the one of that name, and return once the new version serves.

    If any of its deployments fails to start, that error is raised and the earlier version goes on serving.
    With `blocking` it returns only after Ctrl-C. With `_local_testing_mode` it runs inside this process.
    """
    refuse("external_scaler_enabled", external_scaler_enabled)
    return run_many([RunTarget(target, name, route_prefix, logging_config)], blocking, _local_testing_mode)[0]


def run_many(
    targets: Sequence[RunTarget], blocking: bool = False, _local_testing_mode: bool = False
) -> list[DeploymentHandle[Any]]:
    """`run` for several applications at the same time. Each succeeds or fails by itself."""
    for each in targets:
        _check(each)
    if len({each.name for each in targets}) < len(targets):
        raise ValueError(f"each application needs a name of its own: {[each.name for each in targets]}")
    if _local_testing_mode:
        return [run_locally(each.target, each.name) for each in targets]
    plans = [plan(each.target, each.name, each.route_prefix, each.logging_config) for each in targets]
    controller = _start({})
    errors = tinyray.get([controller.deploy.remote(*each) for each in plans])
    Dispatcher.expect_change()
    for error in filter(None, errors):
        raise _also_a_runtime_error(error)
    if blocking:
        with contextlib.suppress(KeyboardInterrupt):
            while tinyray.nodes():  # it raises once the cluster is gone
                time.sleep(1)
    return [_app_handle(each.version.app, each.version.parts[0].options.name) for each in plans]


def get_app_handle(name: str) -> DeploymentHandle[Any]:
    """A handle on the running application of that name."""
    check_text("name", name)
    if name not in (running := status().applications):
        raise _NoSuchApplication(f"no application is named {name!r}: those that run are {list(running)}")
    return _app_handle(name, next(iter(running[name].deployments)))


def get_deployment_handle(
    deployment_name: str, app_name: str | None = None, _check_exists: bool = True
) -> DeploymentHandle[Any]:
    """Inside a deployment, `app_name` is by default that of its own application."""
    check_text("deployment_name", deployment_name)
    replica = current_replica()
    if app_name is None:
        if replica is None:
            raise RayServeException("outside a deployment, get_deployment_handle() needs an app_name")
        app_name = replica.app_name
    check_text("app_name", app_name)
    is_sibling = replica and replica.app_name == app_name and deployment_name in replica._deployments
    if _check_exists and not is_sibling:
        app = status().applications.get(app_name)
        if deployment_name not in (known := list(app.deployments) if app else []):
            raise KeyError(
                f"the application {app_name!r} has no deployment {deployment_name!r}: it has {known}"
            )
    return DeploymentHandle(app_name)._with(_deployment=deployment_name)


def status() -> ServeStatus:
    """The state of each proxy, application and deployment. It is empty if Serve is not running."""
    controller = _find_controller()
    return ServeStatus() if controller is None else tinyray.get(controller.status.remote())


def delete(name: str, _blocking: bool = True) -> None:
    """Remove an application if there is one, and return when its replicas have drained and are gone."""
    check_text("name", name)
    if controller := _find_controller():
        deleted = controller.delete.remote(name)
        if _blocking:
            tinyray.get(deleted)
        Dispatcher.expect_change()


def shutdown() -> None:
    """End every proxy and replica, and then the controller. Nothing stays in the key-value table."""
    if controller := _find_controller():
        tinyray.get(controller.shutdown.remote())
        tinyray.kill(controller, wait=True)
    Dispatcher.dismiss()


async def shutdown_async() -> None:
    """`shutdown`, for asyncio."""
    await asyncio.to_thread(shutdown)


def _check(run: RunTarget) -> None:
    if not isinstance(target := run.target, Application):
        hint = f": write {target.name}.bind()" if isinstance(target, Deployment) else ""
        raise TypeError(
            f"run() takes what a deployment's bind() returns, not a {type(target).__name__}{hint}"
        )
    check_text("name", run.name)
    if run.route_prefix is not None:
        check_path("route_prefix", run.route_prefix)


def _app_handle(app: str, ingress: str) -> DeploymentHandle[Any]:
    return DeploymentHandle(app)._with(_label=ingress)


def _also_a_runtime_error(error: Exception) -> Exception:
    """Ray Serve's users catch `RuntimeError` when a deployment fails to start."""
    if isinstance(error, RayError) and not isinstance(error, RuntimeError):
        with contextlib.suppress(TypeError):  # not every pair of exception classes can be combined
            error.__class__ = type(type(error).__name__, (type(error), RuntimeError), {})
    return error


def _start(given: Mapping[str, Any]) -> ActorHandle[Any]:
    options = amended(HttpOptions(), given, "http_options")
    for package in ("starlette", "uvicorn", "httptools", "psutil"):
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
