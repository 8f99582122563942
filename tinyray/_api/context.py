"""The public functions that tell code where it is running."""

from __future__ import annotations

from typing import Any

from tinyray._api import runtime
from tinyray._api.runtime_context import RuntimeContext


def get_runtime_context() -> RuntimeContext:
    """The job, node, worker, task and actor that the calling code runs in."""
    return runtime.get().context()


def get_gpu_ids() -> list[Any]:
    """The GPUs that this task or actor was given: CUDA's index for each, or else its UUID as text."""
    return runtime.get().gpu_ids()


def get_node_ip_address() -> str:
    """The address by which the cluster's other hosts reach this one. Without a cluster on TCP, loopback."""
    return engine.node_ip_address() if (engine := runtime.running()) else "127.0.0.1"
