"""The transport of every process in a `Cluster`: it dials through the relay that injects faults.

The dialer sends `(home, target)`, two addresses. The relay answers `(verdict, reason)`.
"""

from __future__ import annotations

from tinyray._wire import transport
from tinyray._wire.channel import SocketChannel
from tinyray._wire.loop import Loop
from tinyray._wire.sockets import RELAY_SUFFIX, SocketListener, SocketTransport

CONNECTED, GO_DIRECT = "connected", "direct"  # any other verdict names the error of the relay's own dial


class RelayedTransport(SocketTransport):
    def __init__(self, loop: Loop, cluster_address: str, home: str | None) -> None:
        """`home` is an address on this process's node. By default it is the first that it listens on."""
        super().__init__(loop)
        self._relay = cluster_address.removesuffix(RELAY_SUFFIX)
        self._home = home

    def listen(self) -> SocketListener:
        listener = super().listen()
        self._home = self._home or listener.address
        return listener

    async def dial(self, address: str) -> SocketChannel:
        channel = await super().dial(self._relay)
        verdict = None
        try:
            channel.send((self._home, address))
            ((verdict, reason),) = await channel.receive()  # no server speaks first
        finally:
            if verdict != CONNECTED:
                channel.close()
        if verdict == CONNECTED:
            return channel
        if verdict == GO_DIRECT:
            return await super().dial(address)
        raise getattr(transport, verdict)(reason)
