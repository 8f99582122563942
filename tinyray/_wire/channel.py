"""Frames over one stream socket. Any thread may send, and no sender ever blocks."""

from __future__ import annotations

import select
import socket
from _thread import allocate_lock
from contextlib import AbstractContextManager

import trio

from tinyray._boundary import commit
from tinyray._wire.codec import Frame, new_packer, new_unpacker
from tinyray._wire.loop import Loop
from tinyray._wire.transport import ChannelClosed

_READ_BYTES = 64 * 1024  # past 128 KiB, malloc would map and unmap memory for each read
_SEND_BUFFER_BYTES = 1 << 20  # or what the system allows; the outbox costs a copy and a change of thread
_SHRINK_BYTES = 1 << 20


class SocketChannel:
    """A sender tries the socket itself. What does not fit waits in an outbox that a trio task drains."""

    def __init__(self, sock: socket.socket, loop: Loop) -> None:
        if sock.family == socket.AF_UNIX:  # TCP tunes its own
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
        self._sock = sock
        self._loop = loop
        self._packer = new_packer()
        self._unpacker = new_unpacker()
        self._outbox = bytearray()
        self.lock: AbstractContextManager[object] = allocate_lock()
        self._draining = False
        self.is_writable = True

    def fileno(self) -> int:
        return self._sock.fileno()

    @property
    def backlog(self) -> int:
        return len(self._outbox)

    def send(self, frame: Frame) -> None:
        with self.lock:
            self._write(self._packer.pack(frame))

    def send_all(self, frames: list[Frame]) -> None:
        with self.lock:
            self._write(b"".join(map(self._packer.pack, frames)))

    def _write(self, data: bytes) -> None:
        if len(data) > _SHRINK_BYTES:
            self._packer = new_packer()  # its buffer never shrinks
        if (sent := 0 if self._outbox else self._try_send(data)) < len(data):
            self._keep(memoryview(data)[sent:])

    def _keep(self, rest: memoryview) -> None:
        if self.is_writable:
            self._outbox += rest
            if not self._draining:
                self._draining = True
                self._loop.spawn(self._drain)

    def _try_send(self, data: bytes | bytearray) -> int:
        try:
            return self._sock.send(data, socket.MSG_NOSIGNAL)
        except BlockingIOError:
            return 0
        except OSError:  # the reader reports this, after the frames that did arrive
            self.is_writable = False
            return len(data)

    def _send_outbox(self) -> None:
        del self._outbox[: self._try_send(self._outbox)]

    async def _drain(self) -> None:
        while self.is_writable:
            try:
                await trio.lowlevel.wait_writable(self._sock)
            except trio.ClosedResourceError:
                return
            with self.lock:
                self._send_outbox()
                if not self._outbox:
                    self._draining = False
                    return

    def flush(self, patience_seconds: float) -> bool:
        """Block until the outbox is empty. Give up, and say False, if the peer stops reading."""
        poller = select.poll()
        while True:
            with commit, self.lock:
                self._send_outbox()
                if not self._outbox:
                    return True
                poller.register(self._sock, select.POLLOUT)
            if not poller.poll(patience_seconds * 1000):
                return False

    def flush_before_exit(self, patience_seconds: float) -> bool:
        return self.flush(patience_seconds)

    def receive_now(self) -> list[Frame]:
        """The frames that one read completes, which may be none."""
        try:
            data = self._sock.recv(_READ_BYTES)
            self._unpacker.feed(data)
            frames = list(self._unpacker)
        except BlockingIOError:
            return []
        except Exception as error:  # a socket error, or any of the ways in which bytes are not a frame
            raise ChannelClosed(f"{type(error).__name__}: {error}") from None
        if not data:
            raise ChannelClosed("the peer closed the connection")
        return frames

    async def receive(self) -> list[Frame]:
        while True:
            try:
                await trio.lowlevel.wait_readable(self._sock)
            except (trio.ClosedResourceError, OSError, ValueError):
                raise ChannelClosed("the connection was closed here") from None
            if frames := self.receive_now():
                return frames

    def close(self) -> None:
        """Only on the trio thread."""
        with self.lock:
            self.is_writable = False
            self._outbox.clear()
            if self._sock.fileno() >= 0:
                trio.lowlevel.notify_closing(self._sock)
                self._sock.close()
