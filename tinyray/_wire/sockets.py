"""The real transport. Addresses name abstract Unix sockets, which leave no file behind."""

from __future__ import annotations

import logging
import os
import socket
from collections.abc import Awaitable, Callable

import trio

from tinyray._wire.channel import SocketChannel
from tinyray._wire.forks import closed_in_forks
from tinyray._wire.handshake import shake_hands
from tinyray._wire.loop import Loop
from tinyray._wire.transport import AddressGone, ChannelClosed, Rejected

UNIX_SCHEME = "unix:"

_HANDSHAKE_SECONDS = 10

logger = logging.getLogger("tinyray")


class SocketTransport:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop

    def listen(self) -> SocketListener:
        return SocketListener(self._loop)

    async def dial(self, address: str) -> SocketChannel:
        if not address.startswith(UNIX_SCHEME):
            raise Rejected('an address is "local", or the `address` of a Cluster')
        try:
            sock = _new_socket()
            try:
                sock.connect(_socket_name(address))
                return await _open_channel(sock, self._loop)
            except BaseException:
                sock.close()
                raise
        except ConnectionRefusedError:
            raise AddressGone("nothing listens there") from None
        except OSError as error:
            raise ChannelClosed(str(error)) from None


class SocketListener:
    def __init__(self, loop: Loop) -> None:
        self.address = f"{UNIX_SCHEME}tinyray-{os.urandom(8).hex()}"
        self._loop = loop
        self._sock = _new_socket()
        loop.defer(self._sock.close)
        self._sock.bind(_socket_name(self.address))
        self._sock.listen(socket.SOMAXCONN)

    async def serve(self, handler: Callable[[SocketChannel], Awaitable[None]]) -> None:
        with self._sock:
            async with trio.open_nursery() as nursery:
                while True:
                    await trio.lowlevel.wait_readable(self._sock)
                    try:
                        sock, _ = self._sock.accept()
                    except (BlockingIOError, ConnectionError):
                        continue
                    except OSError as error:
                        logger.warning("cannot accept a connection: %s", error)
                        await trio.sleep(1)
                    else:
                        sock.setblocking(False)
                        nursery.start_soon(self._attend, closed_in_forks(sock), handler)

    async def _attend(self, sock: socket.socket, handler: Callable[[SocketChannel], Awaitable[None]]) -> None:
        with sock:
            try:
                channel = await _open_channel(sock, self._loop)
            except (ChannelClosed, OSError):
                return
            try:
                await handler(channel)
            finally:
                channel.close()


def _new_socket() -> socket.socket:
    sock = closed_in_forks(socket.socket(socket.AF_UNIX, socket.SOCK_STREAM))
    sock.setblocking(False)
    return sock


def _socket_name(address: str) -> str:
    return "\0" + address.removeprefix(UNIX_SCHEME)


async def _open_channel(sock: socket.socket, loop: Loop) -> SocketChannel:
    with trio.move_on_after(_HANDSHAKE_SECONDS):
        await shake_hands(sock)
        return SocketChannel(sock, loop)
    raise ChannelClosed(f"no handshake within {_HANDSHAKE_SECONDS} s")
