"""The actor that takes one node's HTTP requests. It goes on with its last table for as long as it must."""

from __future__ import annotations

import asyncio
import errno
import os
from collections.abc import Awaitable, Callable
from typing import Any

from tinyray.exceptions import ObjectStoreFullError, RayError, RayTaskError
from tinyray.serve._options import HttpOptions
from tinyray.serve._router import BackPressureError, Reply, Router, Table, follow
from tinyray.serve._waiting import spawn

Message = dict[str, Any]

_IDEMPOTENT = frozenset(("GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"))
_BODY_SECONDS = 60
_BODIES_HELD = 32  # of the largest size, or as many smaller ones as that makes
_REACH_SECONDS = 1


class _Rejected(Exception):
    def __init__(self, status: int, text: str) -> None:
        self.reply = _plain(status, text)


class Proxy:
    def __init__(self, options: HttpOptions) -> None:
        self._options = options
        self._routers: dict[str, Router] = {}
        self._prefixes: list[tuple[str, Router]] = []  # longest first, and "" for the root
        self._held_bytes = 0
        self._serving: asyncio.Task[None] | None = None

    async def start(self, port: int, table: Table) -> tuple[int, int]:
        """Return its port and its pid. A later controller calls it again."""
        from tinyray.serve import _server  # so that only proxies load Uvicorn

        await self.check(table)
        if not self._serving:
            try:
                listener = _server.listen(self._options.host, port)
            except OSError as error:
                if error.errno != errno.EADDRINUSE or port == self._options.port:
                    raise
                listener = _server.listen(self._options.host, 0)
            self._port = listener.getsockname()[1]
            self._server = _server.Server(self._handle)
            self._serving = spawn(self._server.serve([listener]))
        return self._port, os.getpid()

    async def check(self, table: Table | None) -> None:
        if self._serving and (self._serving.done() or self._server.should_exit):
            raise RuntimeError("its server has stopped")
        if table is not None:
            follow(self._routers, table)
            prefixes = {
                router.route.prefix.rstrip("/"): router
                for router in self._routers.values()
                if router.route.prefix
            }
            self._prefixes = sorted(prefixes.items(), key=lambda entry: -len(entry[0]))
            if unreached := [future for router in self._routers.values() for future in router.unreached()]:
                await asyncio.wait(unreached, timeout=_REACH_SECONDS)

    async def shutdown(self) -> None:
        """Stop listening, and finish the requests that have begun."""
        if self._serving:
            self._server.should_exit = True
            await asyncio.wait([self._serving])

    __ray_shutdown__ = shutdown

    async def _handle(
        self,
        scope: Message,
        receive: Callable[[], Awaitable[Message]],
        send: Callable[[Message], Awaitable[None]],
    ) -> None:
        chunks: list[bytes] = []
        try:
            router = self._route(scope)
            await self._read_body(scope, receive, chunks)
            status, headers, body = await _forward(router, scope, chunks)
        except _Rejected as rejection:
            status, headers, body = rejection.reply
        finally:
            self._held_bytes -= sum(map(len, chunks))
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    def _route(self, scope: Message) -> Router:
        path = scope["path"]
        if path == "/-/healthz":
            raise _Rejected(200, "success")
        for prefix, router in self._prefixes:
            if path == prefix or path.startswith(prefix + "/"):
                scope["root_path"] = prefix
                return router
        raise _Rejected(404, "No application has this route.")

    async def _read_body(
        self, scope: Message, receive: Callable[[], Awaitable[Message]], chunks: list[bytes]
    ) -> None:
        limit = self._options.max_body_bytes
        framing = [
            header for header in scope["headers"] if header[0] in (b"content-length", b"transfer-encoding")
        ]
        if not framing:
            return
        declared = int(dict(framing).get(b"content-length", 0))
        size = 0
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                while max(declared, size) <= limit:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise _Rejected(400, "The body was cut short.")
                    chunks.append(chunk := message["body"])
                    size += len(chunk)
                    self._held_bytes += len(chunk)
                    if size <= limit:
                        if self._held_bytes > _BODIES_HELD * max(limit, HttpOptions.max_body_bytes):
                            raise _Rejected(503, "Too many large requests are under way.")
                        if not message["more_body"]:
                            return
        except TimeoutError:
            raise _Rejected(408, f"The body did not arrive within {_BODY_SECONDS} s.") from None
        raise _Rejected(413, f"The body is larger than {limit} bytes.")


async def _forward(router: Router, scope: Message, chunks: list[bytes]) -> Reply:
    chunks[:] = [body := b"".join(chunks)]
    try:
        reply: Reply = await router.send(
            lambda replica, must_take: replica.http.remote(must_take, scope, body),
            repeatable=scope["method"] in _IDEMPOTENT,
        )
    except RayTaskError:
        return _plain(500, "Internal Server Error")
    except BackPressureError as error:
        return _plain(503, f"Not served: {error}.")
    except ObjectStoreFullError:
        return _plain(503, "Not served: the object store is full.")
    except RayError:
        return _plain(502, "The replica was lost, and the request may have run.")
    return reply


def _plain(status: int, text: str) -> Reply:
    body = text.encode()
    return (
        status,
        [(b"content-type", b"text/plain; charset=utf-8"), (b"content-length", b"%d" % len(body))],
        body,
    )
