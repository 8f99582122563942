"""Runs the dashboard on a thread of its own, so that a slow page never holds up the cluster's."""

from __future__ import annotations

import contextlib
import functools
import hmac
import logging
import os
import socket
from collections.abc import Iterator

from hypercorn.config import Config, Sockets
from hypercorn.trio import serve

from tinyray._dashboard.app import Dashboard
from tinyray._process.forks import closed_in_forks
from tinyray._wire.access import read_token
from tinyray._wire.addresses import LOOPBACK
from tinyray._wire.background import Background
from tinyray._wire.sockets import UNIX_SCHEME

DEFAULT_PORT = 8265


@contextlib.contextmanager
def serving(address: str, port: int | None) -> Iterator[str]:
    tokens = _tokens(address)
    with _listen(port) as sock, contextlib.closing(Background()) as background:

        class OnOurSocket(Config):
            errorlog = logging.getLogger("tinyray.dashboard")
            include_server_header = False

            def create_sockets(self) -> Sockets:
                return Sockets([], [sock], [])

        url = f"http://{LOOPBACK}:{sock.getsockname()[1]}/?token={tokens[0]}"
        background.loop.spawn(functools.partial(serve, Dashboard(address, tokens).app, OnOurSocket()))  # type: ignore[arg-type]
        yield url


def _tokens(address: str) -> list[str]:
    """The cluster's token lets its holder run code, so the one for URLs is derived from it."""
    try:
        token = read_token()
    except PermissionError:
        if not address.startswith(UNIX_SCHEME):
            raise
        return [os.urandom(16).hex()]  # a cluster inside a script needs none of its own
    return [hmac.digest(os.fsencode(token), b"dashboard", "sha256")[:16].hex(), token]


def _listen(port: int | None) -> socket.socket:
    try:
        return closed_in_forks(socket.create_server((LOOPBACK, DEFAULT_PORT if port is None else port)))
    except OSError as error:
        if port is None:
            return _listen(0)
        raise OSError(
            f"the dashboard cannot listen on port {port}: {os.strerror(error.errno or 0)}"
        ) from None
