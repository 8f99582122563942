"""What a client leaves with the GCS when it exits of its own accord."""

from __future__ import annotations

from typing import TYPE_CHECKING

import trio

# Not lazily: an import during the interpreter's exit makes it forget that Ctrl-C ended the program.
from tinyray._core_worker.task_report import past_tasks
from tinyray._wire import messages as m

if TYPE_CHECKING:
    from tinyray._core_worker.client import Client

_MAX_TASKS = 1000
_PATIENCE_SECONDS = 0.5


def has_bequest(client: Client) -> bool:
    return bool(client.meter or client.tasks.history)


async def bequeath(client: Client) -> None:
    rows, _ = past_tasks(client, _MAX_TASKS)
    with trio.move_on_after(_PATIENCE_SECONDS):
        if client.meter:
            await client.meter.send()
        await client.directory.call_gcs(m.Bequeath(tuple(rows)))
