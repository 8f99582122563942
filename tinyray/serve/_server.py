"""Uvicorn, fitted to live inside an actor and to face slow or oversized requests."""

from __future__ import annotations

import asyncio
import contextlib
import socket
import sys
from collections.abc import Callable
from typing import Any

import httptools
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MAX_HEAD_BYTES = 64 << 10
_HEAD_SECONDS = 30
_UNREAD_SECONDS = 60  # for a client that stops reading its response
_MAX_CONNECTIONS = 10_000


class _Protocol(HttpToolsProtocol):
    """Its base bounds neither the size of a request's head nor the time that it takes to arrive.

    It also lets a request run on after its client has left, and drops the body of one that offers an upgrade.
    """

    _head_bytes: int | None = 0  # None from the end of one head to the start of the next
    _head_timer: asyncio.TimerHandle | None = None
    _request: asyncio.Task[Any] | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app = self._run_app
        self._head_timer = self.loop.call_later(_HEAD_SECONDS, transport.close)

    def data_received(self, data: bytes) -> None:
        self._data = data
        super().data_received(data)
        self._data = b""
        if self._head_bytes is not None:
            self._head_bytes += len(data)
            if self._head_bytes > _MAX_HEAD_BYTES:
                self.send_400_response("The request's head is too large.")
        is_idle = self.cycle is None or self.cycle.response_complete
        if self._head_timer is None and is_idle and self.transport.get_protocol() is self:
            self._head_timer = self.loop.call_later(_HEAD_SECONDS, self.transport.close)

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        self._stop_timer()
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = -len(self._data)  # this read does not count against the next head
        super().on_message_complete()
        if not self.pipeline:
            self.flow.resume_reading()  # a large body paused it, and only a reader sees the client leave

    def _should_upgrade(self) -> bool:
        return self._get_upgrade() is not None

    def handle_websocket_upgrade(self) -> None:
        """It is called while the parser's error is handled, which says where the head ended."""
        if self._get_upgrade() == b"websocket":
            self._head_bytes = None
            super().handle_websocket_upgrade()
            return
        # Decline any other protocol, by reading the request again without its offer.
        version = self.parser.get_http_version().encode()
        lines = [b" ".join((self.parser.get_method(), self.url, b"HTTP/" + version))]
        lines += [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        rest = self._data[sys.exception().args[0] :]  # type: ignore[union-attr]
        self.parser = httptools.HttpRequestParser(self)
        super().data_received(b"\r\n".join([*lines, b"", rest]))

    async def _run_app(self, *arguments: Any) -> None:
        if self.parser is not None:  # it is None once the client has left
            self._request = asyncio.current_task()
            await self.config.loaded_app(*arguments)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)
        if self._request:
            self._request.cancel()

    def _stop_timer(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
            self._head_timer = None


class Server(uvicorn.Server):
    def __init__(self, app: Callable[..., Any], keep_alive_seconds: Any) -> None:
        config = uvicorn.Config(
            app,
            interface="asgi3",
            http=_Protocol,
            ws="auto",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            limit_concurrency=_MAX_CONNECTIONS,
            timeout_keep_alive=keep_alive_seconds,
        )
        super().__init__(config)

    def capture_signals(self) -> Any:
        return contextlib.nullcontext()  # they are the worker's


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=2048)
    # Connections inherit both.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * _UNREAD_SECONDS)
    return listener
