"""Turns what Ray's `init` and `Cluster.add_node` take into what tinyray's take."""

from __future__ import annotations

import inspect
import json
import logging
import re
from collections.abc import Callable
from typing import Any

from tinyray._alias.absent import unsupported
from tinyray._alias.constants import HEAD_NODE_RESOURCE_NAME, NODE_ID_PREFIX
from tinyray._api import session
from tinyray._wire.addresses import LOOPBACK

logger = logging.getLogger("tinyray")

# They place or tune parts of Ray that have no counterpart here. Ray spells some with a leading underscore.
_TUNING = re.compile(
    r""".*_port | .*_ports | worker_port_list | .*_socket_name | dashboard_host | redis_.* | num_redis_shards
    | configure_logging | logging_format | logging_config | log_to_stderr | redirect_output
    | enable_resource_isolation | cgroup_path | system_reserved_.* | proxy_server_url | no_monitor
    | huge_pages | include_log_monitor
    | plasma_directory | temp_dir | node_ip_address | node_name | driver_object_store_memory | skip_env_hook
    | enable_object_reconstruction | ray_debugger_external""",
    re.VERBOSE,
)
_NOT_HERE = {"tracing_startup_hook", "env_vars", "autoscaling_config", "worker_path", "setup_worker_path"}
# Entries of `_system_config` that are a time, a size or a count.
_TUNING_ENTRY = re.compile(r".*_(ms|us|s|seconds|milliseconds|size|bytes|threshold|fraction|limit|workers)")


def translate(given: dict[str, Any], unknown: Callable[[str], Exception]) -> dict[str, Any]:
    native = inspect.signature(session.init).parameters
    arguments: dict[str, Any] = {}
    for spelling, value in given.items():
        name = spelling.removeprefix("_")
        if name == "system_config":
            arguments = _system_config(value or {}) | arguments
        elif name in native:
            arguments |= {} if value is None else {name: value}
        elif name in _NOT_HERE:
            if value:
                raise unsupported(f"the argument {spelling}")
        elif not _TUNING.fullmatch(name) and not (name == "local_mode" and not value):
            raise unknown(spelling)
    return {name: value for name, value in arguments.items() if value is not None}


def with_node_resources(arguments: dict[str, Any], *, is_head: bool) -> dict[str, Any]:
    """Ray gives each node resources by which work can be pinned to it."""
    if not isinstance(resources := arguments.get("resources", {}), dict):
        return arguments
    names = [NODE_ID_PREFIX + LOOPBACK, *[HEAD_NODE_RESOURCE_NAME] * is_head]
    return arguments | {"resources": dict.fromkeys(names, 1) | resources}


def _system_config(config: Any) -> dict[str, Any]:
    if not isinstance(config, dict):
        raise TypeError(f"_system_config must be a dict, not {config!r}")
    arguments = {}
    for key, value in config.items():
        if key == "object_spilling_config":
            spilling = json.loads(value)
            if spilling["type"] != "filesystem":
                raise unsupported(f"spilling to {spilling['type']!r}")
            folders = spilling["params"]["directory_path"]
            arguments["object_spilling_directory"] = folders if isinstance(folders, str) else folders[0]
        elif not _TUNING_ENTRY.fullmatch(key):
            logger.warning("_system_config[%r] has no effect: `ray` is tinyray here", key)
    return arguments
