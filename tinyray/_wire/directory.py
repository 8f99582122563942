"""Calls that end even when the other side does not answer, because each is raced against its death."""

from __future__ import annotations

import contextlib
from typing import NoReturn, TypeVar

from tinyray._model.death import Death
from tinyray._model.members import NodeRef, Peer
from tinyray._wire import messages as m
from tinyray._wire.rpc import Caller

R = TypeVar("R")


class NodeDied(Exception):
    def __init__(self, confirmed: bool) -> None:
        self.death = Death("node_died", confirmed=confirmed)


class PeerDied(Exception): ...


class Directory:
    def __init__(self, caller: Caller, gcs_address: str) -> None:
        self.caller = caller
        self.gcs_address = gcs_address

    async def call_gcs(self, request: m.Request[R]) -> R:
        """This needs no watch of its own: a part that loses the head ends as a whole."""
        return await self.caller.call(self.gcs_address, request)

    async def call_node(self, node: NodeRef, request: m.Request[R]) -> R:
        async def watch() -> NoReturn:
            raise NodeDied(await self.node_death(node.id))

        return await self.caller.call(node.address, request, watch=watch)

    async def tell_node(self, node: NodeRef, request: m.Request[object]) -> None:
        """For a request that a dead node has no need of."""
        with contextlib.suppress(NodeDied):
            await self.call_node(node, request)

    async def call_peer(self, peer: Peer, request: m.Request[R]) -> R:
        async def watch() -> NoReturn:
            await self.peer_death(peer)
            raise PeerDied

        return await self.caller.call(peer.address, request, watch=watch)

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
