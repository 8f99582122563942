"""Turns what Ray's `init` and `Cluster.add_node` take into what tinyray's take."""

from __future__ import annotations

import inspect
import json
import logging
import re
from collections.abc import Callable
from typing import Any

from tinyray._api import session
from tinyray._compat.alias.absent import unsupported

logger = logging.getLogger("tinyray")

# They place or tune parts of Ray that have no counterpart here. Ray spells some with a leading underscore.
_TUNING = re.compile(
    r""".*_port | .*_ports | worker_port_list | .*_socket_name | dashboard_host | redis_.* | num_redis_shards
    | configure_logging | logging_format | log_to_stderr | redirect_output
    | enable_resource_isolation | cgroup_path | system_reserved_.* | proxy_server_url | no_monitor
    | huge_pages | include_log_monitor
    | plasma_directory | temp_dir | node_ip_address | node_name | driver_object_store_memory | skip_env_hook
    | enable_object_reconstruction | ray_debugger_external""",
    re.VERBOSE,
)
_UNSUPPORTED = {"tracing_startup_hook", "env_vars", "autoscaling_config", "worker_path", "setup_worker_path"}
_SPILLING_SWITCH = "automatic_object_spilling_enabled"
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
            if value is not None:
                arguments[name] = value
        elif name in _UNSUPPORTED:
            if value:
                raise unsupported(f"the argument {spelling}")
        elif not _TUNING.fullmatch(name) and not (name == "local_mode" and not value):
            raise unknown(spelling)
    return arguments


def _system_config(config: Any) -> dict[str, Any]:
    if not isinstance(config, dict):
        raise TypeError(f"_system_config must be a dict, not {config!r}")
    arguments: dict[str, Any] = {}
    for key, value in config.items():
        if key == "object_spilling_config":
            spilling = json.loads(value)
            if spilling["type"] != "filesystem":
                raise unsupported(f"spilling to {spilling['type']!r}")
            folders = spilling["params"]["directory_path"]
            arguments["object_spilling_directory"] = folders if isinstance(folders, str) else folders[0]
        elif key != _SPILLING_SWITCH and not _TUNING_ENTRY.fullmatch(key):
            logger.warning("_system_config[%r] has no effect: `ray` is tinyray here", key)
    if not config.get(_SPILLING_SWITCH, True):
        arguments["object_spilling_directory"] = False
    return arguments
