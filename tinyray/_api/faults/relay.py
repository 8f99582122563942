"""The listeners of the GCS and the raylets. They put faults in their own connections, and relay the rest."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import trio

from tinyray._api.faults.channel import FULL_BACKLOG_BYTES, FaultyChannel
from tinyray._wire.loop import Loop
from tinyray._wire.relayed import CONNECTED, RelayedTransport
from tinyray._wire.sockets import RELAY_SUFFIX, SocketTransport
from tinyray._wire.transport import Channel, ChannelClosed
from tinyray._wire.waits import race

if TYPE_CHECKING:
    from tinyray._api.faults.cluster import RelayedCluster

_DRAIN_PAUSE_SECONDS = 0.002


class FaultyTransport:
    """For one part, which listens once. It is that listener too."""

    def __init__(self, loop: Loop, cluster: RelayedCluster, gcs_address: str | None) -> None:
        self._cluster = cluster
        self._sockets = SocketTransport(loop)
        self._listener = self._sockets.listen()
        self.address = self._listener.address + RELAY_SUFFIX
        self.dial = RelayedTransport(loop, gcs_address or self.address, self.address).dial

    def listen(self) -> FaultyTransport:
        return self

    async def serve(self, handler: Callable[[Channel], Awaitable[None]]) -> None:
        async def attend(channel: Channel) -> None:
            with contextlib.suppress(ChannelClosed):
                match await channel.receive():
                    case [(str() | None as home, str(address)), *unread]:
                        target = self._cluster.locate(address)

                        def is_open() -> bool:
                            return self._cluster.connects(home, target)

                        near = FaultyChannel(channel, self._cluster.book, is_open, unread)
                        if address == self.address:
                            await handler(near)
                        else:
                            await self._relay(near, address)

        await self._listener.serve(attend)

    async def _relay(self, near: Channel, address: str) -> None:
        try:
            far = await self._sockets.dial(address)
        except ChannelClosed as error:
            near.send((type(error).__name__, str(error)))
            await _drain(near, 1)
            return
        with contextlib.closing(far):
            near.send((CONNECTED, ""))
            await race(lambda: _pump(near, far), lambda: _pump(far, near))


async def _pump(source: Channel, sink: Channel) -> None:
    with contextlib.suppress(ChannelClosed):
        while True:
            for frame in await source.receive():
                sink.send(frame)
            await _drain(sink, FULL_BACKLOG_BYTES)
    await _drain(sink, 1)


async def _drain(channel: Channel, below: int) -> None:
    while channel.backlog >= below:
        await trio.sleep(_DRAIN_PAUSE_SECONDS)
