"""Simulated processes, and the activities in them that the scheduler gives turns to."""

from __future__ import annotations

import contextvars
import math
from collections.abc import Callable
from typing import Any

from tinyray.testing._explore.threads import Thread

Condition = Callable[[], object]


def always() -> bool:
    return True


def never() -> bool:
    return False


class Process:
    """A driver or a worker. It owns what it starts."""

    def __init__(self, name: str, key: int, pid: int, variables: dict[str, str]) -> None:
        self.name = name
        self.key = key
        self.pid = pid
        self.variables = variables  # its environment variables
        self.is_alive = True
        self.has_threads = False
        self.work: Any = None  # its task or its actor
        self.on_exit: Callable[[int | None, int | None], object] | None = None  # takes a code and a signal
        self.idle_threads: list[Thread] = []


class Activity:
    """What can be given a turn: some code on a thread, or else a short action of the simulation's own."""

    def __init__(
        self, process: Process, name: str, key: int, body: Callable[[], object], condition: Condition
    ) -> None:
        self.process = process
        self.name = name
        self.key = self.group = key  # see `choosers.Candidate`
        self.body = body
        self.condition = condition
        self.deadline = math.inf
        self.timeout = math.inf  # how long its wait may last, unless that is a sleep
        self.waits_for: Callable[[], str] | None = None
        self.interrupt: BaseException | None = None
        self.pool: list[Thread] | None = None  # where it gets a thread, if it needs one
        self.thread: Thread | None = None
        self.context: contextvars.Context | None = None
        self.turns = 0
        self.is_actor_call = False
        self.is_at_lock = False
        self.children = 0  # how many keys it has drawn
        self.last_step = 0
        self.ready_since = 0
