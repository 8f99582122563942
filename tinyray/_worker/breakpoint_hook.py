"""Makes `breakpoint()` wait for `tinyray debug`, since a worker has no terminal."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Callable

from tinyray._wire.messages import Row
from tinyray._worker.breakpoints import Breakpoints


def install(
    breakpoints: Breakpoints, address: str, running: Callable[[], Row], tell: Callable[[str], None]
) -> None:
    """`running` gives the `name`, `task_id` and `actor_id` of the calling thread's work."""
    pid = os.getpid()

    def announce(stop: Row) -> None:
        command = shlex.join(["tinyray", "debug", stop["breakpoint_id"], "--address", address])
        tell(f"{stop['name']} has stopped at {stop['location']}. Attach with: {command}")

    def hook(*args: object, **kwargs: object) -> object:
        if os.environ.get("PYTHONBREAKPOINT", "") not in ("", "pdb.set_trace") or os.getpid() != pid:
            return sys.__breakpointhook__(*args, **kwargs)
        from tinyray._worker.debugger import Debugger

        frame = sys._getframe(1)
        Debugger(breakpoints, running(), announce, frame).stop_at(frame)
        return None

    sys.breakpointhook = hook
