"""Reads the arguments that `init` and `Cluster.add_node` share."""

from __future__ import annotations

import math
import os
from typing import Any, NamedTuple

from tinyray._api import checks
from tinyray._api.labels import node_labels
from tinyray._model.resources import Amounts, to_amounts
from tinyray._model.settings import Settings
from tinyray._process import gpu, machine

_STORE_SHARE = 0.3  # of the memory; a page costs nothing until it is written
_LEAST_STORE_BYTES = 1 << 16

NODE_ARGUMENTS = (
    "num_cpus",
    "num_gpus",
    "resources",
    "object_store_memory",
    "memory",
    "memory_limit",
    "labels",
    "object_spilling_directory",
)
SETTINGS = ("kill_timeout", "node_timeout", "head_timeout")


class NodeSpec(NamedTuple):
    resources: Amounts
    store_bytes: int
    labels: dict[str, str]
    spill_directory: str | None
    memory_limit: float | None


def node_resources(
    num_cpus: Any = None,
    num_gpus: Any = None,
    resources: Any = None,
    object_store_memory: Any = None,
    labels: Any = None,
    object_spilling_directory: Any = None,
    memory: Any = None,
    memory_limit: Any = None,
) -> NodeSpec:
    usable = machine.usable_memory_bytes()
    store = machine.default_store_bytes(_STORE_SHARE)
    if object_store_memory is not None:
        store = int(checks.quantity("object_store_memory", object_store_memory))
        if not _LEAST_STORE_BYTES <= store <= usable:
            raise ValueError(
                f"object_store_memory is in bytes, from {_LEAST_STORE_BYTES:,} to this machine's {usable:,}, "
                f"not {object_store_memory!r}"
            )
    machine.check_store_fits(max(store, _LEAST_STORE_BYTES))
    gpus = gpu.count() if num_gpus is None else checks.quantity("num_gpus", num_gpus)
    if gpus != int(gpus):
        raise ValueError(f"a node's num_gpus must be a whole number, not {num_gpus!r}")
    if (visible := gpu.visible()) is not None and gpus > len(visible):
        raise ValueError(
            f"num_gpus is {gpus:g}, but {gpu.VARIABLE}={os.environ[gpu.VARIABLE]!r} allows {len(visible)}"
        )
    quantities = {
        "CPU": machine.usable_cpus() if num_cpus is None else checks.quantity("num_cpus", num_cpus),
        "GPU": gpus,
        "memory": usable - store if memory is None else checks.quantity("memory", memory),
        "object_store_memory": store,
        **checks.resources("resources", {} if resources is None else resources),
    }
    limit = None if memory_limit is None else checks.memory_bytes("memory_limit", memory_limit)
    checked_labels = node_labels("labels", {} if labels is None else labels)
    return NodeSpec(
        to_amounts(quantities), store, checked_labels, _spill_directory(object_spilling_directory), limit
    )


def _spill_directory(given: Any) -> str | None:
    if given is None:
        usual = (os.environ.get("TMPDIR", ""), "/tmp", "/var/tmp")
        return next((os.path.abspath(p) for p in usual if os.path.isdir(p) and os.access(p, os.W_OK)), None)
    if given is False:
        return None
    name = "object_spilling_directory"
    path = os.path.abspath(checks.text(name, os.fspath(given) if isinstance(given, os.PathLike) else given))
    try:
        os.makedirs(path, exist_ok=True)
    except OSError as error:
        raise ValueError(f"{name} cannot be {path}: {error.strerror}") from None
    if not os.access(path, os.W_OK):
        raise ValueError(f"{name} cannot be {path}: it is not writable")
    return path


def settings(**given: Any) -> Settings:
    seconds = {name: checks.number(name, value) for name, value in given.items() if value is not None}
    for name, value in seconds.items():
        if math.isinf(value) or (value == 0 and name != "kill_timeout"):
            raise ValueError(f"{name} must be a finite number of seconds above 0, not {value!r}")
    return Settings(**seconds)
