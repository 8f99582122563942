"""What both ends of a new connection establish before any frame, let alone a pickle, is read."""

import os
import socket
import struct
import sys

import trio

from tinyray._process import descriptors
from tinyray._wire.transport import ChannelClosed, Rejected

PROTOCOL_VERSION = 1

_MAGIC = b"tinyray\0"
_GREETING = struct.Struct("!8sHBB")


async def shake_hands(sock: socket.socket) -> None:
    if (uid := descriptors.peer_uid(sock)) != os.geteuid():
        raise Rejected(f"it belongs to user {uid}, and only that user can connect")
    await exchange_versions(sock)


async def exchange_versions(sock: socket.socket) -> None:
    ours = (PROTOCOL_VERSION, *sys.version_info[:2])
    sock.send(_GREETING.pack(_MAGIC, *ours), socket.MSG_NOSIGNAL)
    magic, *theirs = _GREETING.unpack(await read_exactly(sock, _GREETING.size))
    if magic != _MAGIC:
        raise Rejected("it is not a tinyray process")
    if tuple(theirs) != ours:
        versions = "protocol {} on Python {}.{}"
        raise Rejected(f"it speaks {versions.format(*theirs)}, and this process {versions.format(*ours)}")


async def read_exactly(sock: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        try:
            more = sock.recv(size - len(data))
        except BlockingIOError:
            await trio.lowlevel.wait_readable(sock)
            continue
        if not more:
            raise ChannelClosed("it hung up during the handshake")
        data += more
    return data
