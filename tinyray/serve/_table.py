"""What the controller tells routers, and what they tell it."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

from tinyray.actor import ActorHandle


class Refusal(enum.Enum):
    """A replica's answer to a request that it has not run and never will."""

    FULL = 1
    CLOSED = 2


class Member(NamedTuple):
    actor: ActorHandle[Any]
    node_id: str
    pid: int


class Route(NamedTuple):
    part_id: str
    prefix: str | None
    max_ongoing: int
    max_queued: int | None
    size: int  # how many replicas it should have
    start_seconds: float  # how long a first replica may take, if requests are meant to wait for one
    is_autoscaled: bool
    problem: str  # why it has no replica and will get none
    replicas: tuple[Member, ...]


class Key(NamedTuple):
    app: str
    deployment: str = ""  # "" means the ingress
    version_id: str = ""  # "" means the version that serves


Table = dict[Key, Route]


class Report(NamedTuple):
    """From a proxy, or from a process that uses handles."""

    sender: str
    loads: dict[str, float]  # by part: the mean number of requests, queued or running, since the last report
    stamp: str | None = None  # of the table that it has
