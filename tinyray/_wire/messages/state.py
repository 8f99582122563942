"""Messages that look at a cluster, and those that leave the GCS something to show."""

from typing import Any

from tinyray._wire.messages.request import Request

Row = dict[str, Any]  # of plain values, as users and JSON see it


class Inspect(Request[dict[str, Any]]):
    """To the GCS, a raylet or a client. The reply holds those of `topics` that it knows about."""

    topics: tuple[str, ...]
    limit: int = 10_000  # on pending tasks, on past ones and on objects
    prefix: str = ""  # of the only tasks that are wanted


class ForceStacks(Request[str]):
    """To a raylet, about a worker that answers no message. The reply is empty if this fails too."""

    worker_id: str


class Bequeath(Request[None]):
    """To the GCS, from a client that is about to exit: the tasks that it remembers."""

    tasks: tuple[Row, ...]


class AddMetrics(Request[None]):
    """To the GCS: how each series has changed since this client's previous message."""

    client_id: str
    sequence: int
    changes: tuple[tuple[Any, tuple[float, ...]], ...]  # the fields of a `Series`, and its numbers
