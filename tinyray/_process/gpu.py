"""The NVIDIA devices that this process may use."""

import contextlib
import ctypes
import os
import re
from collections.abc import Sequence
from pathlib import Path

from tinyray._model.environments import Environment
from tinyray._model.members import NodeInfo

VARIABLE = "CUDA_VISIBLE_DEVICES"

_NVML = "libnvidia-ml.so.1"  # it comes with the driver
_DEVICE = re.compile(r"[0-9]+|(GPU|MIG)-.+")


def visible() -> tuple[str, ...] | None:
    """None if there is no limit."""
    return _parse(os.environ[VARIABLE]) if VARIABLE in os.environ else None


def _parse(text: str) -> tuple[str, ...]:
    """As CUDA reads the list, it ends before an entry such as -1 or NoDevFiles."""
    names: list[str] = []
    for name in map(str.strip, text.split(",")):
        if not _DEVICE.fullmatch(name) or name in names:
            break
        names.append(name)
    return tuple(names)


def count() -> int:
    if (names := visible()) == ():
        return 0
    present = _count_present()
    if names is None or not present:
        return present
    missing = (place for place, name in enumerate(names) if name.isdigit() and int(name) >= present)
    return next(missing, len(names))  # there can be more MIG instances than cards


def names_of(gpu_ids: Sequence[int], node: NodeInfo, environment: Environment | None) -> list[str]:
    """What CUDA calls the devices that a node numbers from 0.

    A `runtime_env` may choose some by setting the variable itself. That holds if the node may use them all.
    """
    allowed = node.visible_gpus
    if gpu_ids and environment:
        import json

        chosen = _parse(json.loads(environment.text).get("env_vars", {}).get(VARIABLE, ""))
        if chosen and (allowed is None or set(chosen) <= set(allowed)):
            return [chosen[place] for place in gpu_ids] if max(gpu_ids) < len(chosen) else list(chosen)
    if allowed is None:
        return list(map(str, gpu_ids))
    return [allowed[place] for place in gpu_ids if place < len(allowed)]


def _count_present() -> int:
    """A container may have files for devices that it cannot use, and WSL has devices with no files."""
    with contextlib.suppress(OSError, AttributeError):
        library, number = ctypes.CDLL(_NVML), ctypes.c_uint()
        if library.nvmlInit_v2():
            return 0
        failed = library.nvmlDeviceGetCount_v2(ctypes.byref(number))
        library.nvmlShutdown()
        return 0 if failed else number.value
    return len(list(Path("/dev").glob("nvidia[0-9]*")))
