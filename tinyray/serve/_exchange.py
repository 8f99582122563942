"""In a proxy: one client's request or WebSocket, while replicas work on it."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections.abc import Callable
from typing import Any

from tinyray.actor import ActorHandle
from tinyray.serve._asgi import Message, Receive, Send, connection_lost
from tinyray.serve._context import new_id
from tinyray.serve._router import outcome

_IDEMPOTENT = frozenset(("GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"))
_MODEL_HEADERS = (b"serve_multiplexed_model_id", b"serve-multiplexed-model-id")
_WITH_HEADERS = ("http.response.start", "websocket.accept", "websocket.http.response.start")
_UNREAD_FRAMES = 8
_DISCONNECT_SECONDS = 5  # for a WebSocket's handler to notice that its client has gone


class Exchanges(dict[int, "Exchange"]):
    """The exchanges that replicas are working on, by ticket. Each attempt gets a new ticket."""

    def __init__(self) -> None:
        self.proxy_id = new_id()
        self.tickets = itertools.count()


class Exchange:
    def __init__(self, scope: Message, send: Send, exchanges: Exchanges) -> None:
        self.scope = scope
        self.app = self.route = self.model_id = self.request_id = ""
        self.is_repeatable = scope.get("method") in _IDEMPOTENT
        self.body: bytes | None = None
        self.has_body = False
        self.status: int | None = None  # once the client has been sent something
        self._send = send
        self._exchanges = exchanges
        self._frames: asyncio.Queue[Message] | None = None
        self._disconnect: Message | None = None
        for name, value in scope["headers"]:
            if name == b"x-request-id":
                self.request_id = value.decode("latin-1")
            elif name in _MODEL_HEADERS:
                self.model_id = value.decode(errors="replace")
            elif name in (b"content-length", b"transfer-encoding"):
                self.has_body = True
        if not self.request_id:
            self.request_id = new_id()
            scope["headers"].append((b"x-request-id", self.request_id.encode()))
        # From this version on, `send` raises once the client has gone, which spares Starlette a task.
        scope["asgi"] = {"version": "3.0", "spec_version": "2.4"}

    async def attempt(self, replica: ActorHandle[Any], must_take: bool) -> Any:
        exchanges = self._exchanges
        exchanges[ticket := next(exchanges.tickets)] = self
        origin = exchanges.proxy_id, ticket, self.request_id, self.route, self.model_id
        try:
            return await outcome(replica.http.remote(must_take, origin, self.scope, self.body))
        finally:
            del exchanges[ticket]

    async def deliver(self, messages: list[Message]) -> None:
        """Send them to the client, and wait while it is slow to read."""
        self.is_repeatable = False
        for message in messages:
            if message["type"] in _WITH_HEADERS:
                headers = message.get("headers") or ()
                if not any(name.lower() == b"x-request-id" for name, _ in headers):
                    message["headers"] = [*headers, (b"x-request-id", self.request_id.encode("latin-1"))]
                self.status = int(message.get("status", 101))
            elif self.status is None:
                self.status = 403  # a WebSocket was closed before it was accepted
            await self._send(message)

    async def answer(self, status: int, text: str, kind: bytes = b"text/plain; charset=utf-8") -> None:
        """Answer in a replica's place. A response that has begun stays unfinished, so Uvicorn cuts it."""
        prefix = "" if self.scope["type"] == "http" else "websocket."
        if self.status is None:
            body = text.encode()
            headers = [(b"content-type", kind), (b"content-length", b"%d" % len(body))]
            start = {"type": f"{prefix}http.response.start", "status": status, "headers": headers}
            await self.deliver([start, {"type": f"{prefix}http.response.body", "body": body}])
        elif self.status == 101:
            with contextlib.suppress(OSError, RuntimeError):  # it is closed already
                await self._send({"type": "websocket.close", "code": 1011})

    def read_frames(self, receive: Receive, on_abandoned: Callable[[], object]) -> asyncio.Task[None]:
        frames = self._frames = asyncio.Queue(_UNREAD_FRAMES)

        async def read() -> None:
            while (message := await receive())["type"] != "websocket.disconnect":
                await frames.put(message)
            await frames.put(message)
            unread = frames.qsize() + 1
            while unread > (unread := frames.qsize()):  # the handler is still catching up
                await asyncio.sleep(_DISCONNECT_SECONDS)
            on_abandoned()

        return asyncio.create_task(read())

    async def next_frame(self) -> Message:
        assert self._frames
        message = self._disconnect or await self._frames.get()
        if message["type"] == "websocket.disconnect":
            self._disconnect = message
        return message

    def stop_frames(self) -> None:
        """Wake the replica's call that waits for a frame, since no more will come."""
        if self._frames and self._frames.empty():
            self._frames.put_nowait(connection_lost())
