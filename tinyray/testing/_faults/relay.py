"""The listeners of the GCS and the raylets. They put faults in their own connections, and relay the rest."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable

import trio

from tinyray._wire.loop import Loop
from tinyray._wire.relayed import CONNECTED, RelayedTransport
from tinyray._wire.sockets import RELAY_SUFFIX, SocketTransport
from tinyray._wire.transport import Channel, ChannelClosed
from tinyray._wire.waits import race
from tinyray.testing._faults.channel import FULL_BACKLOG_BYTES, FaultyChannel
from tinyray.testing._faults.rules import RuleBook

_DRAIN_PAUSE_SECONDS = 0.002


class FaultyTransport:
    """The transport of the GCS or of one raylet. Each listens once, so this is also its listener."""

    def __init__(
        self,
        loop: Loop,
        book: RuleBook,
        gcs_address: str | None,
        route: Callable[[str | None, str], Callable[[], bool]],
    ) -> None:
        """For a dialer's raylet and a target, `route` gives a test of whether the way between is open."""
        self._book = book
        self._route = route
        self._sockets = SocketTransport(loop)
        self._listener = self._sockets.listen()
        self.address = self._listener.address + RELAY_SUFFIX
        self.dial = RelayedTransport(loop, gcs_address or self.address, self.address).dial

    def listen(self) -> FaultyTransport:
        return self

    async def serve(self, handler: Callable[[Channel], Awaitable[None]]) -> None:
        async def serve_one(channel: Channel) -> None:
            with contextlib.suppress(ChannelClosed):
                match await channel.receive():
                    case [(str() | None as home, str(address)), *unread]:
                        near = FaultyChannel(channel, self._book, self._route(home, address), unread)
                        if address == self.address:
                            await handler(near)
                        else:
                            await self._relay(near, address)

        await self._listener.serve(serve_one)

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
