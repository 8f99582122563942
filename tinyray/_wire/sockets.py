"""The transport within a host. Addresses name abstract Unix sockets, which leave no file behind."""

from __future__ import annotations

import contextlib
import errno
import functools
import logging
import os
import socket
from collections.abc import Awaitable, Callable, Iterator

import trio

from tinyray._process import descriptors
from tinyray._process.forks import closed_in_forks
from tinyray._wire.channel import SocketChannel
from tinyray._wire.handshake import shake_hands
from tinyray._wire.loop import Loop
from tinyray._wire.transport import AddressGone, ChannelClosed, OutOfDescriptors

UNIX_SCHEME = "unix:"
RELAY_SUFFIX = "+faults"  # ends the addresses of a Cluster's GCS and raylets: see relayed.py

HANDSHAKE_SECONDS = 10
MAX_UNPROVEN = 256  # connections to one listener that have yet to finish the handshake

_SHORTAGE = "this process has too many open files: close some, or raise `ulimit -n`"

logger = logging.getLogger("tinyray")


class SocketTransport:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop

    def listen(self) -> SocketListener:
        address = f"{UNIX_SCHEME}tinyray-{os.urandom(8).hex()}"
        sock = new_socket(socket.AF_UNIX)
        self._loop.defer(sock.close)
        sock.bind(_socket_name(address))
        sock.listen(socket.SOMAXCONN)
        return SocketListener(sock, address, self._open_channel)

    async def dial(self, address: str) -> SocketChannel:
        try:
            sock = new_socket(socket.AF_UNIX)
            try:
                sock.connect(_socket_name(address))
                with handshake_deadline():
                    return await self._open_channel(sock)
            except BaseException:
                sock.close()
                raise
        except ConnectionRefusedError:
            raise AddressGone("nothing listens there") from None
        except OSError as error:
            raise dial_failure(error) from None

    async def dial_neighbour(self, address: str) -> SocketChannel:
        """For calls to a worker of this process's own node."""
        return await self.dial(address)

    async def _open_channel(self, sock: socket.socket) -> SocketChannel:
        await shake_hands(sock)
        return SocketChannel(sock, self._loop)


class SocketListener:
    def __init__(
        self, sock: socket.socket, address: str, admit: Callable[[socket.socket], Awaitable[SocketChannel]]
    ) -> None:
        self.address = address
        self._sock = sock
        self._admit = admit
        self._unproven: dict[trio.CancelScope, None] = {}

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
                        logger.warning("cannot accept a connection: %s", dial_failure(error))
                        await trio.sleep(1)
                    else:
                        sock.setblocking(False)
                        nursery.start_soon(self._serve_channel, closed_in_forks(sock), handler)

    async def _serve_channel(
        self, sock: socket.socket, handler: Callable[[SocketChannel], Awaitable[None]]
    ) -> None:
        with sock:
            if channel := await self._vet(sock):
                with contextlib.closing(channel):
                    await handler(channel)

    async def _vet(self, sock: socket.socket) -> SocketChannel | None:
        if len(self._unproven) >= MAX_UNPROVEN:  # the oldest goes, so that silent ones lock nobody out
            oldest = next(iter(self._unproven))
            del self._unproven[oldest]
            oldest.cancel()
        with trio.move_on_after(HANDSHAKE_SECONDS) as scope, contextlib.suppress(ChannelClosed, OSError):
            self._unproven[scope] = None
            try:
                return await self._admit(sock)
            finally:
                self._unproven.pop(scope, None)
        return None


def dial_failure(error: OSError) -> ChannelClosed:
    if error.errno not in (errno.EMFILE, errno.ENFILE):
        return ChannelClosed(str(error))
    _warn_of_shortage()
    return OutOfDescriptors(_SHORTAGE)


@functools.cache
def _warn_of_shortage() -> None:
    logger.warning("connections have to wait, because %s", _SHORTAGE)


def new_socket(family: int) -> socket.socket:
    sock = closed_in_forks(socket.socket(family, socket.SOCK_STREAM))
    sock.setblocking(False)
    return sock


@contextlib.contextmanager
def handshake_deadline() -> Iterator[None]:
    with trio.move_on_after(HANDSHAKE_SECONDS) as scope:
        yield
    if scope.cancelled_caught:
        raise ChannelClosed(f"no handshake within {HANDSHAKE_SECONDS} s")


def _socket_name(address: str) -> str:
    return descriptors.local_address(address.removeprefix(UNIX_SCHEME))
