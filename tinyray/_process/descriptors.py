"""What only Linux offers for sockets and pipes, and for waiting on them."""

import fcntl
import os
import select
import socket
import struct
import termios

_CREDENTIALS = struct.Struct("iII")

# These are on the call path, so they are Linux's own calls under other names.
Poller = select.epoll
READABLE = select.EPOLLIN
ring_alarm = os.eventfd_write
clear_alarm = os.eventfd_read


def new_alarm() -> int:
    """A descriptor that is readable from `ring_alarm(fd, 1)` until `clear_alarm(fd)`."""
    return os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)


def local_address(name: str) -> str:
    """For a Unix socket that leaves no file behind."""
    return "\0" + name


def local_names() -> list[str]:
    """Those that are bound on this host, by any user."""
    with open("/proc/net/unix", errors="replace") as table:
        return [name for line in table if (name := line.rstrip("\n").partition(" @")[2])]


def peer_uid(sock: socket.socket) -> int:
    _, uid, _ = _CREDENTIALS.unpack(sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    return int(uid)


def probe_when_idle(sock: socket.socket, seconds: int) -> None:
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, seconds)


def break_when_unacknowledged(sock: socket.socket, milliseconds: int) -> None:
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)


def wait_readable(fd: int, seconds: float | None) -> bool:
    """False if the time ran out. A pidfd is readable once its process has exited."""
    poller = select.poll()
    poller.register(fd, select.POLLIN)
    return bool(poller.poll(None if seconds is None else max(0, seconds) * 1000))


def has_hung_up(fd: int) -> bool:
    """Whether a socket's peer has closed it, even if there is data left to read. A closed one is -1."""
    if fd < 0:
        return True
    poller = select.poll()
    poller.register(fd, select.POLLRDHUP)
    return bool(poller.poll(0))


def unacknowledged_bytes(fd: int) -> int:
    return _count(fd, termios.TIOCOUTQ)


def unread_bytes(fd: int) -> int:
    return _count(fd, termios.FIONREAD)


def read_whole_pipe(fd: int) -> bytes:
    return os.read(fd, fcntl.fcntl(fd, fcntl.F_GETPIPE_SZ))


def _count(fd: int, request: int) -> int:
    return int(struct.unpack("i", fcntl.ioctl(fd, request, bytes(4)))[0])
