"""The NVIDIA devices that this process may use."""

import contextlib
import ctypes
import os
import re
from collections.abc import Sequence
from pathlib import Path

VARIABLE = "CUDA_VISIBLE_DEVICES"

_NVML = "libnvidia-ml.so.1"  # it comes with the driver
_DEVICE = re.compile(r"[0-9]+|(GPU|MIG)-.+")


def visible() -> list[str] | None:
    """None if there is no limit. As CUDA reads the list, it ends before an entry such as -1 or NoDevFiles."""
    if (text := os.environ.get(VARIABLE)) is None:
        return None
    names: list[str] = []
    for name in map(str.strip, text.split(",")):
        if not _DEVICE.fullmatch(name) or name in names:
            break
        names.append(name)
    return names


def count() -> int:
    if (names := visible()) == []:
        return 0
    present = _count_present()
    if names is None or not present:
        return present
    missing = (place for place, name in enumerate(names) if name.isdigit() and int(name) >= present)
    return next(missing, len(names))  # there can be more MIG instances than cards


def names_of(places: Sequence[int], allowed: list[str] | None) -> list[str]:
    """A node numbers its GPUs from 0, whatever CUDA calls them."""
    return [str(place) if allowed is None else allowed[place] for place in places]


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
