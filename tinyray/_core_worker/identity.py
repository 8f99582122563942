"""Who this process is in its cluster, and the state that all parts of its core worker share."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator

from tinyray._model.members import JobInfo, NodeInfo, Peer
from tinyray._model.settings import Settings
from tinyray._model.specs import ActorSpec
from tinyray._wire.calls import LeaseTerms
from tinyray.exceptions import RaySystemError


class Identity:
    """Any thread may use it, with no commit."""

    def __init__(self, peer: Peer, node: NodeInfo, job: JobInfo, settings: Settings) -> None:
        self.peer = peer
        self.node = node  # a driver moves when its node dies
        self.job = job
        self.settings = settings
        self.ended: str | None = None  # why no more work is taken
        self.is_closed = False  # its session is over, and its refs are of no use
        self.lease_requests = 0  # that are still open
        self.wait_count = 0  # of its threads' waits for refs; a run of submissions ends when this changes
        self.id_prefix = bytes.fromhex(peer.id)
        self.id_numbers = itertools.count()
        # A worker fills these in.
        self.terms: LeaseTerms | None = None
        self.actor: tuple[ActorSpec, int] | None = None  # with its incarnation
        self.blocked: set[object] = set()  # the waits during which its task lends its CPU to others
        self.on_blocked: Callable[[], None] | None = None  # None where no CPU is lent
        self.ask_to_exit: Callable[[], None] | None = None
        self.await_output: Callable[[], None] | None = None  # before each result, under the pytest fixtures

    @property
    def depth(self) -> int:
        """Of the tasks that it submits, in the tree of tasks."""
        return self.terms.depth + 1 if self.terms and not self.actor else 0

    def check_running(self) -> None:
        if self.ended:
            raise RaySystemError(self.ended)

    def check_usable(self, ref: object) -> None:
        if self.is_closed:
            raise ValueError(f"{ref!r} belongs to an earlier session: {self.ended}")

    def set_blocked(self, wait: object, is_blocked: bool) -> None:
        if self.on_blocked and is_blocked != (wait in self.blocked):
            (self.blocked.add if is_blocked else self.blocked.discard)(wait)
            self.on_blocked()

    @contextlib.contextmanager
    def lending_cpu(self) -> Iterator[None]:
        wait = object()
        try:
            self.set_blocked(wait, True)
            yield
        finally:
            self.set_blocked(wait, False)
