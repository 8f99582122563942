"""The transport between hosts. Both ends prove that they know the token. Nothing is encrypted."""

from __future__ import annotations

import hmac
import ipaddress
import math
import os
import select
import socket
import time

import trio

from tinyray._process import descriptors
from tinyray._wire.addresses import TcpAddress, parse_address
from tinyray._wire.channel import SocketChannel
from tinyray._wire.codec import Frame
from tinyray._wire.handshake import exchange_versions, read_exactly
from tinyray._wire.loop import Loop
from tinyray._wire.sockets import (
    SocketListener,
    SocketTransport,
    dial_failure,
    handshake_deadline,
    new_socket,
)
from tinyray._wire.transport import ChannelClosed, NobodyListens, Rejected

_CONNECT_SECONDS = 2
_HEAD_SILENCE_MILLISECONDS = 2000
_FROZEN_HEAD_SECONDS = 3
_NONCE_BYTES = 16
_NAME_BYTES = 16
_PROOF_BYTES = 32


class TcpTransport(SocketTransport):
    def __init__(self, loop: Loop, ip: str, token: str, head_port: int | None = None) -> None:
        """With `head_port`, `listen` gives the address that outlives this process."""
        super().__init__(loop)
        self._ip = ip
        self._key = os.fsencode(token)
        self._head_port = head_port

    def listen(self) -> SocketListener:
        name = os.urandom(_NAME_BYTES // 2).hex() if self._head_port is None else ""
        sock = _new_socket(socket.AF_INET6 if ":" in self._ip else socket.AF_INET)
        self._loop.defer(sock.close)
        try:
            sock.bind((self._ip, self._head_port or 0))
            sock.listen(socket.SOMAXCONN)
        except OSError as error:
            where = TcpAddress(self._ip, self._head_port) if self._head_port else self._ip
            raise OSError(f"cannot listen on {where}: {error.strerror}") from None

        async def admit(peer: socket.socket) -> SocketChannel:
            await _prove_as_listener(peer, self._key, name)
            return TcpChannel(peer, self._loop)

        return SocketListener(sock, str(TcpAddress(self._ip, sock.getsockname()[1], name)), admit)

    async def dial(self, address: str) -> SocketChannel:
        target = parse_address(address)
        if target.name or _is_ip(target.host):
            return TcpChannel(await self._open(target), self._loop)
        with trio.move_on_after(_CONNECT_SECONDS + _FROZEN_HEAD_SECONDS):
            return NamedHeadChannel(await self._open(target), self._loop)
        raise ChannelClosed("it does not answer")

    async def _open(self, target: TcpAddress) -> socket.socket:
        try:
            sock = await _connect(target)
            try:
                with handshake_deadline():
                    await _prove_as_dialer(sock, self._key, target.name)
            except BaseException:
                sock.close()
                raise
        except ConnectionRefusedError:
            raise NobodyListens("nothing listens there") from None
        except OSError as error:
            raise dial_failure(error) from None
        if not target.name:
            # A head's host can vanish without a word, and its successor is found only by dialling again.
            descriptors.break_when_unacknowledged(sock, _HEAD_SILENCE_MILLISECONDS)
        return sock


class TcpChannel(SocketChannel):
    def flush_before_exit(self, patience_seconds: float) -> bool:
        """Wait for the other host to have it all, since an exit with unread input discards what is unsent."""
        if not self.flush(patience_seconds):
            return False
        deadline = time.monotonic() + patience_seconds
        broken = select.poll()
        while (fd := self.fileno()) >= 0 and _unacknowledged_bytes(fd):
            broken.register(fd, select.POLLHUP)
            if broken.poll(1):
                break
            if time.monotonic() > deadline:
                return False
        return True


class NamedHeadChannel(TcpChannel):
    """A frozen head's kernel keeps its connections open, while its name may have passed to a new head."""

    _deadline = math.inf

    def send(self, frame: Frame) -> None:
        super().send(frame)
        self._deadline = min(self._deadline, time.monotonic() + _FROZEN_HEAD_SECONDS)

    def receive_now(self) -> list[Frame]:
        self._deadline = math.inf
        return super().receive_now()

    async def receive(self) -> list[Frame]:
        while True:
            with trio.move_on_after(_FROZEN_HEAD_SECONDS / 6):
                return await super().receive()
            if self.backlog:  # it cannot answer what it does not have yet, and the kernel times that out
                self._deadline = math.inf
            elif time.monotonic() > self._deadline:
                raise ChannelClosed("it does not answer")


def _is_ip(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _unacknowledged_bytes(fd: int) -> int:
    try:
        return descriptors.unacknowledged_bytes(fd)
    except OSError:  # the trio thread has just closed it
        return 0


def _new_socket(family: int) -> socket.socket:
    """Accepted sockets inherit these options."""
    sock = new_socket(family)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # or a dead head's port stays taken
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    descriptors.probe_when_idle(sock, 60)  # or a vanished host's sockets would stay
    return sock


async def _connect(target: TcpAddress) -> socket.socket:
    """The name is looked up each time, since a new head may be on another host."""
    failure = OSError(f"{target.host} has no address")
    for family, _, _, _, place in await trio.socket.getaddrinfo(*target[:2], type=socket.SOCK_STREAM):
        sock = _new_socket(family)
        try:
            with trio.move_on_after(_CONNECT_SECONDS):
                try:
                    sock.connect(place)
                except BlockingIOError:
                    await trio.lowlevel.wait_writable(sock)
                if code := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                    raise OSError(code, os.strerror(code))
                if sock.getsockname() == sock.getpeername():  # Linux lets a dial of a free port reach itself
                    raise ConnectionRefusedError
                return sock
            raise TimeoutError(f"no answer within {_CONNECT_SECONDS} s")
        except BaseException as error:
            sock.close()
            if not isinstance(error, OSError):
                raise
            failure = error
    raise failure


# After the versions:   listener: its name, a nonce     dialer: a nonce, its proof     listener: its proof
# A proof covers the role, the name and both nonces, so it is of no use on any other connection.


async def _prove_as_listener(sock: socket.socket, key: bytes, name: str) -> None:
    await exchange_versions(sock)
    challenge = name.encode().ljust(_NAME_BYTES) + os.urandom(_NONCE_BYTES)
    sock.send(challenge, socket.MSG_NOSIGNAL)
    challenge += await read_exactly(sock, _NONCE_BYTES)
    if not hmac.compare_digest(await read_exactly(sock, _PROOF_BYTES), _proof(key, b"dialer", challenge)):
        sock.send(bytes(_PROOF_BYTES), socket.MSG_NOSIGNAL)  # so that the dialer can say what is wrong
        raise Rejected("it has another token")
    sock.send(_proof(key, b"listener", challenge), socket.MSG_NOSIGNAL)


async def _prove_as_dialer(sock: socket.socket, key: bytes, name: str) -> None:
    await exchange_versions(sock)
    challenge = await read_exactly(sock, _NAME_BYTES + _NONCE_BYTES)
    if challenge[:_NAME_BYTES] != name.encode().ljust(_NAME_BYTES):
        raise Rejected("another process has that port now" if name else "it is tinyray, but not a head")
    nonce = os.urandom(_NONCE_BYTES)
    challenge += nonce
    sock.send(nonce + _proof(key, b"dialer", challenge), socket.MSG_NOSIGNAL)
    if not hmac.compare_digest(await read_exactly(sock, _PROOF_BYTES), _proof(key, b"listener", challenge)):
        raise Rejected("it has another token: set TINYRAY_TOKEN to the head's, or copy its token file")


def _proof(key: bytes, role: bytes, challenge: bytes) -> bytes:
    return hmac.digest(key, role + challenge, "sha256")
