"""Ports for the servers that a benchmark or a test starts."""

import socket

_reservations: list[socket.socket] = []


def reserved_port() -> int:
    """It stays bound, though not listening, so that the kernel gives it to nobody else."""
    _reservations.append(holder := socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return int(holder.getsockname()[1])
