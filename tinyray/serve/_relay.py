"""In a replica: the ASGI `receive` and `send` of a request whose client is at a proxy.

The proxy's call on the replica lasts as long as the response, and returns the last of its messages. So a
response that is all there at once costs nothing more. Earlier messages are pushed to the proxy, which answers
when the client has taken them.
"""

from __future__ import annotations

import asyncio
import logging
import threading
from concurrent.futures import Future
from typing import Any

from tinyray import ObjectRef
from tinyray.actor import ActorHandle
from tinyray.exceptions import ActorDiedError, RayError
from tinyray.serve._asgi import Message, connection_lost
from tinyray.serve._waiting import LoopThread, finished, spawn

_UNSENT_BYTES = 64 << 10  # past these, `send` waits
_MESSAGE_BYTES = 256  # what an empty message counts for
_WATCH_SECONDS = 1

logger = logging.getLogger("tinyray.serve")


class ProxyLink:
    """A replica's way back to one proxy. It cancels that proxy's requests when the proxy dies."""

    def __init__(self, thread: LoopThread) -> None:
        self.thread = thread  # for pushing, so that a piece leaves even if the handler blocks its loop
        self.actor: Future[ActorHandle[Any]] = Future()  # it comes with a ping, maybe after a request
        self.requests: set[asyncio.Task[Any]] = set()

    def connect(self, actor: ActorHandle[Any]) -> asyncio.Task[None]:
        """Return a task that ends when the proxy does."""
        self.actor.set_result(actor)
        return spawn(self._watch(actor))

    async def _watch(self, actor: ActorHandle[Any]) -> None:
        while True:
            try:
                await actor.__ray_ready__.remote()  # the first also connects, which needs the head
            except ActorDiedError:
                break
            except RayError:
                pass
            await asyncio.sleep(_WATCH_SECONDS)
        for request in list(self.requests):
            request.cancel()


class Relay:
    def __init__(self, link: ProxyLink, ticket: int, body: bytes | None) -> None:
        """A WebSocket has None for a body."""
        self.body = body
        self.status: int | None = None  # once the response has started
        self.has_failed = False
        self.is_gone = False
        self.is_complete = False
        self._link = link
        self._ticket = ticket
        self._is_websocket = body is None
        self._unread = body
        self._receiving: ObjectRef[Message] | None = None
        self._left: int | None = None  # of the bytes that content-length promised
        self._over = asyncio.Event()
        self._returned = asyncio.Event()
        self._lock = threading.Lock()
        self._unsent: list[Message] = []
        self._unsent_bytes = 0
        self._pump: Future[None] | None = None
        self._has_pushed = False

    async def receive(self) -> Message:
        if self._is_websocket:
            return await self._receive_frame()
        if self._unread is not None:
            body, self._unread = self._unread, None
            return {"type": "http.request", "body": body, "more_body": False}
        await self._over.wait()
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        if self.is_gone:
            raise ConnectionResetError("the client has gone")
        if self.is_complete:
            return
        message = self._track(dict(message))
        with self._lock:
            self._unsent.append(message)
            self._unsent_bytes += _MESSAGE_BYTES + len(
                message.get("body") or message.get("bytes") or message.get("text") or ""
            )
            is_held = self._left is not None and "body" not in message  # the head waits for a sized body
            if not (self._pump or self.is_complete or is_held):
                self._pump = self._link.thread.submit(self._push_all())
            pump = self._pump
        if self.is_complete:
            await self._returned.wait()  # background tasks come next, and may block the loop
        elif pump and self._unsent_bytes > _UNSENT_BYTES:
            await finished(pump)

    def end(self) -> None:
        """No more will be sent."""
        self._over.set()

    def disconnect(self) -> None:
        self.is_gone = True
        self._over.set()

    async def rest(self) -> list[Message]:
        """Wait for the end of the response, and return what has not been pushed."""
        try:
            await self._over.wait()
            with self._lock:
                rest, pump = self._take(), self._pump
            if pump and self._has_pushed:
                await finished(pump)
            return [] if self.is_gone else rest
        finally:
            self._returned.set()

    def _track(self, message: Message) -> Message:
        """Note the response's status and its end, and make the message fit for pickling."""
        kind = message["type"]
        if kind.endswith("http.response.start"):
            message["headers"] = [(name, value) for name, value in message.get("headers", ())]
            self.status = int(message["status"])
            length = next((v for name, v in message["headers"] if name.lower() == b"content-length"), None)
            self._left = None if length is None else int(length)
        elif kind.endswith("http.response.body"):
            message["body"] = bytes(message.get("body", b""))
            if self._left is not None:
                self._left -= len(message["body"])
                # With all the bytes, the client may hang up. That must not cancel the rest of the app's work.
                if self._left == 0:
                    message["more_body"] = False
            if not message.get("more_body"):
                self.is_complete = True
                self._over.set()
        elif self.status is None:
            self.status = 101 if kind == "websocket.accept" else 403
        return message

    def _take(self) -> list[Message]:
        messages, self._unsent, self._unsent_bytes = self._unsent, [], 0
        return messages

    async def _push_all(self) -> None:
        while True:
            with self._lock:
                if self.is_gone or self.is_complete or not self._unsent:
                    self._pump = None
                    return
                messages, self._has_pushed = self._take(), True
            try:
                await finished(self._link.actor)
                if not await self._link.actor.result().push.remote(self._ticket, messages):
                    self.is_gone = True
            except Exception as error:  # they are lost, and nothing may follow a gap
                logger.error("part of a response did not reach its proxy: %s", error)
                self.is_gone = self.has_failed = True

    async def _receive_frame(self) -> Message:
        try:
            await finished(self._link.actor)
            # A wait that is cancelled leaves its frame for the next.
            self._receiving = self._receiving or self._link.actor.result().receive.remote(self._ticket)
            message: Message = await self._receiving
        except RayError:
            message = connection_lost()
        self._receiving = None
        return message
