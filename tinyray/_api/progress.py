"""`progress`."""

from __future__ import annotations

import sys
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from tinyray._api.objects import wait
from tinyray._core_worker.ref import ObjectRef

T = TypeVar("T")


def progress(refs: Iterable[ObjectRef[T]], **bar_options: Any) -> Iterator[ObjectRef[T]]:
    """Yield each ref as it finishes or fails, under a progress bar. `bar_options` go to tqdm."""
    import shutil

    try:
        from tqdm.auto import tqdm
    except ImportError:
        raise ImportError("progress() needs tqdm: in the checkout, pip install '.[progress]'") from None
    if isinstance(refs, ObjectRef):
        raise TypeError("progress() takes a list of ObjectRefs, not a single one: write [ref]")
    listed = list(refs)
    for index, item in enumerate(listed):
        if not hasattr(item, "future"):
            raise TypeError(f"progress() takes ObjectRefs, but item {index} is a {type(item).__name__}")

    class Bar(tqdm):  # type: ignore[type-arg]
        monitor_interval = 0  # or a thread would outlive the bar
        _lock = getattr(tqdm, "_lock", None) or threading.RLock()  # tqdm's own takes a semaphore

    width, height = shutil.get_terminal_size()  # tqdm hides the bar on a terminal that reports no size
    options = {"total": len(listed), "unit": "task", "miniters": 1}
    if "ipykernel" not in sys.modules:  # a notebook's width is in pixels
        options |= {"ncols": width - 1, "nrows": height}
    return _follow(Counter(listed), Bar, options | bar_options)


def _follow(counts: Counter[ObjectRef[T]], bar_class: Any, options: dict[str, Any]) -> Iterator[ObjectRef[T]]:
    from tinyray._node.console import pausing_for_output

    pending = list(counts)
    with bar_class(**options) as bar, pausing_for_output(bar_class.external_write_mode):
        while pending:
            ready, rest = wait(pending, num_returns=len(pending), timeout=0)
            if not ready:
                bar.refresh()  # it skips updates that come close together, and its clock should run
                ready, rest = wait(pending, timeout=1)
            pending = rest
            ready.reverse()
            while ready:  # so that a value is freed once the caller has done with it
                for _ in range(counts.pop(ready[-1])):
                    bar.update()
                    yield ready[-1]
                ready.pop()
