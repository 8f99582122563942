"""The names in `ray` itself that take more than tinyray's do, or that only Ray has."""

from __future__ import annotations

import os
import platform
from collections.abc import Iterator, Mapping
from typing import Any, Self

import tinyray
from tinyray._api import node_options, runtime, session
from tinyray._compat.alias import arguments as ray_arguments
from tinyray._compat.alias.absent import unsupported
from tinyray._compat.alias.actor import get_actor, kill, method
from tinyray._compat.alias.importer import RAY_VERSION
from tinyray._compat.alias.state import available_resources, cluster_resources

__all__ = ["LOCAL_MODE", "SCRIPT_MODE", "WORKER_MODE", "LoggingConfig", "ObjectID", "init", "shutdown"]
__all__ += ["available_resources", "cluster_resources", "get_actor", "kill", "method", "remote"]

SCRIPT_MODE, WORKER_MODE, LOCAL_MODE = range(3)
LoggingConfig, ObjectID = tinyray.LoggingConfig, tinyray.ObjectRef

# The cluster that this process or a parent started last, which is what `address="auto"` finds in Ray.
LATEST_ADDRESS = "_TINYRAY_LATEST_ADDRESS"
# The same for a `Cluster`, which Ray joins even when `init` is given no address.
LATEST_CLUSTER = "_TINYRAY_LATEST_CLUSTER"


class RayContext(Mapping[str, Any]):
    ray_version = RAY_VERSION
    ray_commit = "tinyray"

    def __init__(self, started: session.Session) -> None:
        self._session = started
        self.dashboard_url = started.dashboard_url
        self.python_version = platform.python_version()
        self.address_info = {
            "node_ip_address": runtime.get().node_ip_address(),
            "redis_address": None,
            "webui_url": started.dashboard_url or "",
            **started.address_info,
        }

    def __getitem__(self, key: str) -> Any:
        return self.address_info[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.address_info)

    def __len__(self) -> int:
        return len(self.address_info)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect()

    def disconnect(self) -> None:
        self._session.disconnect()


def init(address: str | None = None, **given: Any) -> RayContext:
    """`tinyray.init`, with the arguments and the environment variables of Ray's."""
    arguments = ray_arguments.translate(
        given, lambda name: RuntimeError(f"Unknown keyword argument(s): {name}")
    )
    if namespace := os.environ.get("RAY_NAMESPACE"):
        arguments.setdefault("namespace", namespace)
    if address in (None, "auto"):
        address = os.environ.get("RAY_ADDRESS") or address
    if address == "auto":
        address = os.environ.get(LATEST_CLUSTER) or os.environ.get(LATEST_ADDRESS) or address
    elif address is None and not arguments.keys() & node_options.NODE_ARGUMENTS:
        address = os.environ.get(LATEST_CLUSTER)
    if isinstance(address, str) and address.startswith("ray://"):
        raise unsupported("Ray Client (a ray:// address)")
    is_own = address in (None, "local") and not tinyray.is_initialized()
    started = tinyray.init(address, **arguments)
    if is_own:
        os.environ[LATEST_ADDRESS] = started["address"]
        started._teardown.callback(os.environ.pop, LATEST_ADDRESS, None)
    return RayContext(started)


def shutdown(_exiting_interpreter: bool = False, *, wait_for_processes: bool = False) -> None:
    """It always waits for the processes."""
    tinyray.shutdown()


def remote(*targets: Any, **options: Any) -> Any:
    if bool(targets) == bool(options) or not all(map(callable, targets)):
        raise AssertionError("The @ray.remote decorator goes on bare, or with options as keywords")
    return tinyray.remote(*targets, **options)


def __getattr__(name: str) -> Any:
    """Ray's private modules, such as `_raylet`, have the public names too."""
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(tinyray, name)
