"""Reads the arguments that `init` and `Cluster.add_node` share."""

from __future__ import annotations

import math
from typing import Any

from tinyray._api import checks
from tinyray._api.labels import node_labels
from tinyray._model.resources import Amounts, to_amounts
from tinyray._model.settings import Settings
from tinyray._process import machine

_STORE_SHARE = 0.3  # of the memory; a page costs nothing until it is written
_LEAST_STORE_BYTES = 1 << 16

NODE_ARGUMENTS = ("num_cpus", "num_gpus", "resources", "object_store_memory", "labels")
SETTINGS = ("kill_timeout", "node_timeout", "head_timeout")


def node_resources(
    num_cpus: Any = None,
    num_gpus: Any = None,
    resources: Any = None,
    object_store_memory: Any = None,
    labels: Any = None,
) -> tuple[Amounts, int, dict[str, str]]:
    """A node's resources, the size of its store in bytes, and its labels."""
    memory = machine.usable_memory_bytes()
    store = int(memory * _STORE_SHARE)
    if object_store_memory is not None:
        store = int(checks.quantity("object_store_memory", object_store_memory))
        if not _LEAST_STORE_BYTES <= store <= memory:
            raise ValueError(
                f"object_store_memory is in bytes, from {_LEAST_STORE_BYTES:,} to this machine's {memory:,}, "
                f"not {object_store_memory!r}"
            )
    gpus = machine.count_gpus() if num_gpus is None else checks.quantity("num_gpus", num_gpus)
    if gpus != int(gpus):
        raise ValueError(f"a node's num_gpus must be a whole number, not {num_gpus!r}")
    quantities = {
        "CPU": machine.usable_cpus() if num_cpus is None else checks.quantity("num_cpus", num_cpus),
        "GPU": gpus,
        "memory": memory - store,
        "object_store_memory": store,
        **checks.resources("resources", {} if resources is None else resources),
    }
    return to_amounts(quantities), store, node_labels("labels", {} if labels is None else labels)


def settings(**given: Any) -> Settings:
    seconds = {name: checks.number(name, value) for name, value in given.items() if value is not None}
    for name, value in seconds.items():
        if math.isinf(value) or (value == 0 and name != "kill_timeout"):
            raise ValueError(f"{name} must be a finite number of seconds above 0, not {value!r}")
    return Settings(**seconds)
