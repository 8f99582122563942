"""Ray Core's tasks, actors and objects, as a small and fast pure-Python runtime."""

import sys as _sys

if _sys.platform != "linux":
    raise ImportError(
        f"tinyray runs only on Linux, and this is {_sys.platform}: use a container, a VM or WSL 2"
    )

from tinyray import _moved, actor, exceptions, util
from tinyray._api.actors import get_actor, method
from tinyray._api.cluster_info import available_resources, cluster_resources, nodes
from tinyray._api.context import get_gpu_ids, get_runtime_context
from tinyray._api.decorator import remote
from tinyray._api.killing import kill
from tinyray._api.logging_config import LoggingConfig
from tinyray._api.nursery import nursery
from tinyray._api.objects import cancel, get, put, wait
from tinyray._api.progress import progress
from tinyray._api.session import init, is_initialized, shutdown
from tinyray._api.state import timeline
from tinyray._compat.alias import alias_as_ray
from tinyray._core_worker.generator import ObjectRefGenerator
from tinyray._core_worker.ref import DynamicObjectRefGenerator, ObjectRef
from tinyray.actor import exit_actor

_moved.install()

__version__ = "0.1.0"

__all__ = [
    "DynamicObjectRefGenerator",
    "LoggingConfig",
    "ObjectRef",
    "ObjectRefGenerator",
    "actor",
    "alias_as_ray",
    "available_resources",
    "cancel",
    "cluster_resources",
    "exceptions",
    "exit_actor",
    "get",
    "get_actor",
    "get_gpu_ids",
    "get_runtime_context",
    "init",
    "is_initialized",
    "kill",
    "method",
    "nodes",
    "nursery",
    "progress",
    "put",
    "remote",
    "shutdown",
    "timeline",
    "util",
    "wait",
]
