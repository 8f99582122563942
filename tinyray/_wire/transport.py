"""What the parts need from a network. Sockets provide it; so can a simulator or a fault injector."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from tinyray._wire.codec import Frame


class ChannelClosed(Exception):
    """The connection ended or could not be made. That alone never means that the peer is dead."""


class NobodyListens(ChannelClosed):
    """Somebody may later, as when a head is being replaced."""


class AddressGone(NobodyListens):
    """Nobody will ever listen at this address again."""


class Rejected(ChannelClosed):
    """The handshake failed in a way that trying again cannot mend."""


class OutOfDescriptors(ChannelClosed):
    """The fault is this process's, and lasts until it closes something."""


class Channel(Protocol):
    @property
    def backlog(self) -> int:
        """Bytes that were sent but have not left this process."""

    def send(self, frame: Frame) -> None:
        """Never blocks, and does nothing once the channel is closed."""

    async def receive(self) -> list[Frame]:
        """At least one frame, or `ChannelClosed`."""

    def close(self) -> None: ...


class Listener(Protocol):
    @property
    def address(self) -> str: ...

    async def serve(self, handler: Callable[[Channel], Awaitable[None]]) -> None:
        """Run `handler` on each connection and close it afterwards, until cancelled."""


class Transport(Protocol):
    def listen(self) -> Listener: ...

    async def dial(self, address: str) -> Channel: ...


class CallLink(Protocol):
    """A caller's connection to a worker. Any thread may use it."""

    @property
    def backlog(self) -> int: ...

    def send(self, frame: Frame) -> None: ...

    def send_all(self, frames: list[Frame]) -> None: ...


class Receiver(Protocol):
    """The far end's frames are pushed into this, in a commit."""

    is_neighbour: bool  # the far end is on this process's node

    def on_open(self, link: CallLink) -> None: ...

    def on_frames(self, frames: list[Frame]) -> None: ...


class CallNetwork(Protocol):
    async def carry(self, address: str, receiver: Receiver) -> None:
        """Connect, and feed `receiver` until the connection ends. A failed dial raises `ChannelClosed`."""

    def catch_up(self) -> None:
        """Deliver what has already arrived. In a commit."""

    def watch(self, change: int) -> None:
        """Count those who wait for a reply without reading the sockets. In a commit."""
