"""Calls that end even when the other side does not answer, because each is raced against its death."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from tinyray._model.death import Death
from tinyray._model.members import NodeRef, Peer
from tinyray._wire import messages as m
from tinyray._wire.rpc import Caller
from tinyray._wire.waits import Changes, race

R = TypeVar("R")

_Death = Callable[[], Awaitable[Callable[[], Exception]]]  # waits for one, and says how to make its error

_WATCH_DELAY_SECONDS = 0.05  # most calls are answered sooner, and should not pay for a watch
_WATCH_LINGER_SECONDS = 0.5  # in case more calls follow


class NodeDied(Exception):
    def __init__(self, confirmed: bool) -> None:
        self.death = Death("node_died", confirmed=confirmed)


class PeerDied(Exception): ...


class _Watch:
    """One wait for a peer's death, which all the open calls to its address share."""

    def __init__(self) -> None:
        self.calls: dict[trio.CancelScope, None] = {}
        self.changes = Changes()
        self.error: Callable[[], Exception] | None = None

    async def fall_idle(self) -> None:
        while self.calls:
            await self.changes.until(lambda: not self.calls)
            await trio.sleep(_WATCH_LINGER_SECONDS)


class Directory:
    def __init__(self, caller: Caller, gcs_address: str) -> None:
        self.caller = caller
        self.gcs_address = gcs_address
        self._watches: dict[str, _Watch] = {}

    async def call_gcs(self, request: m.Request[R]) -> R:
        """This needs no watch of its own: a part that loses the head ends as a whole."""
        return await self.caller.call(self.gcs_address, request)

    async def call_node(self, node: NodeRef, request: m.Request[R]) -> R:
        async def death() -> Callable[[], Exception]:
            return functools.partial(NodeDied, await self.node_death(node.id))

        return await self._call_until(death, node.address, request)

    async def tell_node(self, node: NodeRef, request: m.Request[object]) -> None:
        """For a request that a dead node has no need of."""
        with contextlib.suppress(NodeDied):
            await self.call_node(node, request)

    async def call_peer(self, peer: Peer, request: m.Request[R]) -> R:
        async def death() -> Callable[[], Exception]:
            await self.peer_death(peer)
            return PeerDied

        return await self._call_until(death, peer.address, request)

    async def tell_peer(self, peer: Peer, request: m.Request[object]) -> None:
        with contextlib.suppress(PeerDied):
            await self.call_peer(peer, request)

    async def node_death(self, node_id: str) -> bool:
        return await self.call_gcs(m.AwaitNodeDeath(node_id))

    async def job_end(self, job_id: str) -> None:
        await self.call_gcs(m.AwaitJobEnd(job_id))

    async def peer_death(self, peer: Peer) -> None:
        if peer.is_driver:
            await self.job_end(peer.job_id)
        else:
            await self.tell_node(peer.node, m.AwaitWorkerExit(peer.id))

    async def _call_until(self, death: _Death, address: str, request: m.Request[R]) -> R:
        if (watch := self._watches.get(address)) is None:
            watch = self._watches[address] = _Watch()
            self.caller.loop.spawn(self._keep_watch, death, address, watch)
        with trio.CancelScope() as scope:
            watch.calls[scope] = None
            try:
                return await self.caller.call(address, request)
            finally:
                del watch.calls[scope]
                if not watch.calls:
                    watch.changes.notify()
        assert watch.error is not None
        raise watch.error()

    async def _keep_watch(self, death: _Death, address: str, watch: _Watch) -> None:
        await trio.sleep(_WATCH_DELAY_SECONDS)
        while watch.calls and not watch.error:
            watch.error = await race(death, watch.fall_idle)
        del self._watches[address]
        for scope in watch.calls:
            scope.cancel()
