"""The transport of every process in a `Cluster`, all of whose messages must pass the cluster's process.

A dialer first sends `(home, target)`, two addresses. The GCS and the raylets are in that process, and
their addresses end in `RELAY_SUFFIX`. For any other target the GCS's listener is a relay, which answers
`(verdict, reason)`.
"""

from __future__ import annotations

from tinyray._wire import transport
from tinyray._wire.channel import SocketChannel
from tinyray._wire.loop import Loop
from tinyray._wire.sockets import RELAY_SUFFIX, SocketTransport

CONNECTED = "connected"  # any other verdict names the error of the relay's own dial


class RelayedTransport(SocketTransport):
    def __init__(self, loop: Loop, cluster_address: str, home: str | None) -> None:
        """`home` is the address of this process's raylet, or None on the head."""
        super().__init__(loop)
        self.cluster_address = cluster_address
        self.home = home

    async def dial_neighbour(self, address: str) -> SocketChannel:
        return await super().dial(address)  # no fault comes between the calls within a node

    async def dial(self, address: str) -> SocketChannel:
        is_relayed = not address.endswith(RELAY_SUFFIX)
        first_hop = self.cluster_address if is_relayed else address
        channel = await super().dial(first_hop.removesuffix(RELAY_SUFFIX))
        channel.send((self.home, address))
        if not is_relayed:
            return channel
        verdict = None
        try:
            ((verdict, reason),) = await channel.receive()  # no server speaks first
        finally:
            if verdict != CONNECTED:
                channel.close()
        if verdict == CONNECTED:
            return channel
        raise getattr(transport, verdict)(reason)
