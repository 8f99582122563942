"""Which client this process uses."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tinyray._core_worker.blocking import BlockingClient

client: BlockingClient | None = None
share_code: Callable[[object], bytes] | None = None  # in local mode, what stands in for pickling code


def _forget() -> None:
    """A forked child has none of the threads that its parent's client needs."""
    global client
    if client is not None:
        client.ended = "this process is a fork of the one that called tinyray.init()"
        client = None


os.register_at_fork(after_in_child=_forget)
