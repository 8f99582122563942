"""Asks the GCS, then each raylet, then each driver and worker. Whoever does not answer in time is named."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from random import Random
from typing import Any, TypeVar

import trio

from tinyray._model.members import NodeRef, Peer
from tinyray._wire import messages as m
from tinyray._wire.background import Background
from tinyray._wire.loop import open_loop
from tinyray._wire.rpc import Caller, transport_towards
from tinyray._wire.sockets import UNIX_SCHEME
from tinyray._wire.transport import ChannelClosed, NobodyListens, Rejected

R = TypeVar("R")

Report = dict[str, Any]

_FROM_CLIENTS = {"workers", "tasks", "objects", "stacks", "breakpoints"}
_FROM_RAYLETS = {*_FROM_CLIENTS, "nodes", "events", "internals", "logs"}
_BRIEF_SECONDS = 1.0


class HeadGone(ConnectionError):
    """Nobody listens at the head's address. A head that is only silent gives a plain `ConnectionError`."""


@dataclass
class Survey:
    topics: tuple[str, ...] = ()
    gcs: Report = field(default_factory=dict)
    raylets: dict[str, Report] = field(default_factory=dict)  # by node
    clients: dict[str, Report] = field(default_factory=dict)  # by peer
    peers: dict[str, Peer] = field(default_factory=dict)  # also those that did not answer
    silent: dict[str, str] = field(default_factory=dict)  # by id: who did not answer, and why
    forced_stacks: dict[str, str] = field(default_factory=dict)
    taken_at: float = field(default_factory=time.time)

    @property
    def unanswered(self) -> list[str]:
        return list(self.silent.values())


async def take_survey(
    address: str, topics: Iterable[str], seconds: float, limit: int = 10_000, prefix: str = ""
) -> Survey:
    """Each of the three steps has `seconds`. If the head is silent, that is a `ConnectionError`."""
    async with open_loop() as loop:
        caller = Caller(loop, transport_towards(loop, address), Random())
        return await _Surveyor(caller, m.Inspect(tuple(topics), limit, prefix), seconds).run(address)


def survey(
    address: str, topics: Iterable[str], seconds: float, limit: int = 10_000, prefix: str = ""
) -> Survey:
    """On a thread of its own, since the caller's may be running an event loop."""
    with contextlib.closing(Background()) as background:
        return background.loop.run(take_survey, address, topics, seconds, limit, prefix)


class _Surveyor:
    def __init__(self, caller: Caller, request: m.Inspect, seconds: float) -> None:
        self._caller = caller
        self._request = request
        self._seconds = seconds
        self._survey = Survey(request.topics)
        asked = _FROM_CLIENTS.intersection(request.topics)
        self._asks_clients = bool(asked)
        # For these two topics the raylet has most of the answer, so a silent worker gets less time.
        self._client_seconds = min(seconds, _BRIEF_SECONDS) if asked <= {"workers", "stacks"} else seconds

    async def run(self, address: str) -> Survey:
        found = self._survey
        try:
            found.gcs = await self._ask(address, self._request, self._seconds)
        except ChannelClosed as error:
            guess = ". Its script has ended, is stopped or holds its GIL." * address.startswith(UNIX_SCHEME)
            failure = HeadGone if isinstance(error, NobodyListens) else ConnectionError
            raise failure(f"cannot reach the head at {address}: {error}{guess}") from None
        async with trio.open_nursery() as self._nursery:
            if _FROM_RAYLETS.intersection(self._request.topics):
                for node in found.gcs["raylets"]:
                    self._nursery.start_soon(self._ask_raylet, node)
            if {"tasks", "objects", "stacks"}.intersection(self._request.topics):
                self._ask_clients(found.gcs["drivers"])
        return found

    async def _ask(self, address: str, request: m.Request[R], seconds: float) -> R:
        with trio.move_on_after(seconds):
            return await self._caller.call(address, request, give_up_on=(NobodyListens, Rejected))
        raise ChannelClosed(f"no answer within {seconds:g} s")

    async def _ask_raylet(self, node: NodeRef) -> None:
        try:
            report = await self._ask(node.address, self._request, self._seconds)
        except ChannelClosed as error:
            self._survey.silent[node.id] = f"node {node.id}: {error}"
        else:
            self._survey.raylets[node.id] = report
            self._ask_clients(report["peers"])

    def _ask_clients(self, peers: Iterable[Peer]) -> None:
        for peer in peers:
            self._survey.peers[peer.id] = peer
            if self._asks_clients:
                self._nursery.start_soon(self._ask_client, peer)

    async def _ask_client(self, peer: Peer) -> None:
        found = self._survey
        try:
            found.clients[peer.id] = await self._ask(peer.address, self._request, self._client_seconds)
        except (NobodyListens, Rejected):
            pass  # it has just exited, and nothing of it is missing
        except ChannelClosed as error:
            who = f"the driver of job {peer.job_id}" if peer.is_driver else f"worker {peer.id}"
            found.silent[peer.id] = f"{who} (pid {peer.pid}): {error}"
            if "stacks" in self._request.topics and not peer.is_driver:
                with contextlib.suppress(ChannelClosed):
                    force = m.ForceStacks(peer.id)
                    found.forced_stacks[peer.id] = await self._ask(peer.node.address, force, self._seconds)
