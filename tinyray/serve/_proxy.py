"""The actor that takes one node's HTTP requests. It goes on with its last table for as long as it must."""

from __future__ import annotations

import asyncio
import errno
import json
import os
from time import monotonic

import tinyray
from tinyray.exceptions import ObjectStoreFullError, RayError, RayTaskError
from tinyray.serve._asgi import Message, Receive, Send, connection_lost
from tinyray.serve._exchange import Exchange, Exchanges
from tinyray.serve._logs import Log
from tinyray.serve._options import HttpOptions
from tinyray.serve._recorder import HTTP, Recorder
from tinyray.serve._router import Router, take_loads
from tinyray.serve._table import Report, Table
from tinyray.serve._waiting import spawn
from tinyray.serve.exceptions import BackPressureError

_BODY_SECONDS = 60
_BODIES_HELD = 32  # all bodies in memory together may be this many times the largest allowed
_REACH_SECONDS = 1
_CLIENT_LEFT = 499  # as nginx logs it


class _Answered(Exception):
    """The proxy answers the request itself. The arguments are those of `Exchange.answer`."""


class Proxy:
    def __init__(self, options: HttpOptions) -> None:
        context = tinyray.get_runtime_context()
        self._options = options
        self._recorder = Recorder(
            Log(options.logging_config, proxy=f"proxy-{context.get_node_id()[:8]}"), HTTP
        )
        self._exchanges = Exchanges()
        self._id_and_handle = self._exchanges.proxy_id, context.current_actor
        self._routers: dict[str, Router] = {}  # by application
        self._prefixes: list[tuple[str, str]] = []  # with their applications; longest first, "" for the root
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
            self._server = _server.Server(self._handle, self._options.keep_alive_timeout_s)
            self._serving = spawn(self._server.serve([listener]))
        return self._port, os.getpid()

    async def check(self, table: Table | None) -> Report:
        if self._serving and (self._serving.done() or self._server.should_exit):
            raise RuntimeError("its server has stopped")
        if table is not None:
            self._follow(table)
            if unreached := [future for router in self._routers.values() for future in router.unreached()]:
                await asyncio.wait(unreached, timeout=_REACH_SECONDS)
        return Report(self._exchanges.proxy_id, take_loads(self._routers.values()))

    async def shutdown(self) -> None:
        """Stop listening, and finish the requests that have begun."""
        if self._serving:
            self._server.should_exit = True
            await asyncio.wait([self._serving])
        self._recorder.flush()

    __ray_shutdown__ = shutdown

    async def push(self, ticket: int, messages: list[Message]) -> bool:
        """From a replica: part of a response. Return whether the client is still there."""
        try:
            await self._exchanges[ticket].deliver(messages)
        except (KeyError, OSError):
            return False
        return True

    async def receive(self, ticket: int) -> Message:
        """For a replica: a WebSocket's next message."""
        if exchange := self._exchanges.get(ticket):
            return await exchange.next_frame()
        return connection_lost()

    def _follow(self, table: Table) -> None:
        routes = {key.app: route for key, route in table.items() if route.prefix and not any(key[1:])}
        for app in self._routers.keys() - routes.keys():
            self._routers.pop(app).close()
        for app, route in routes.items():
            if app in self._routers:
                self._routers[app].update(route)
            else:
                self._routers[app] = Router(route, self._id_and_handle)
        prefixes = ((str(route.prefix).rstrip("/"), app) for app, route in routes.items())
        self._prefixes = sorted(prefixes, key=lambda entry: -len(entry[0]))

    async def _handle(self, scope: Message, receive: Receive, send: Send) -> None:
        """The server cancels it when the client leaves."""
        exchange = Exchange(scope, send, self._exchanges)
        if scope["path"] == "/-/healthz":
            await exchange.answer(200, "success")
        elif scope["path"] == "/-/routes":
            routes = {prefix or "/": app for prefix, app in self._prefixes}
            await exchange.answer(200, json.dumps(routes), b"application/json")
        else:
            await self._serve(exchange, receive)

    async def _serve(self, exchange: Exchange, receive: Receive) -> None:
        scope = exchange.scope
        began, own_status = monotonic(), None
        try:
            if scope["type"] == "http":
                await self._serve_request(exchange, receive)
            else:
                await self._serve_websocket(exchange, receive)
        except _Answered as answer:
            own_status = answer.args[0]
            await exchange.answer(*answer.args)
        except asyncio.CancelledError:
            own_status = _CLIENT_LEFT
        except OSError:  # from a WebSocket whose client has gone
            pass
        status, verb = own_status or exchange.status or _CLIENT_LEFT, scope.get("method", "WEBSOCKET")
        path = scope["raw_path"].decode("latin-1")
        # A replica logs the requests that it has answered.
        line = (exchange.request_id, exchange.route, verb, path, status) if own_status else None
        self._recorder.add(
            (exchange.app, exchange.route, verb, str(status)), monotonic() - began, status >= 400, line
        )

    async def _serve_request(self, exchange: Exchange, receive: Receive) -> None:
        router = self._route(exchange)
        chunks: list[bytes] = []
        try:
            if exchange.has_body:
                await self._read_body(exchange.scope, receive, chunks)
            exchange.body = b"".join(chunks)
            chunks[:] = [exchange.body]
            if seconds := self._options.request_timeout_s:
                try:
                    await asyncio.wait_for(_forward(router, exchange), seconds)
                except TimeoutError:
                    raise _Answered(408, f"The request took more than {seconds:g} s.") from None
            else:
                await _forward(router, exchange)
        finally:
            self._held_bytes -= sum(map(len, chunks))

    async def _serve_websocket(self, exchange: Exchange, receive: Receive) -> None:
        router, task = self._route(exchange), asyncio.current_task()
        assert task
        reading = exchange.read_frames(receive, task.cancel)
        try:
            await _forward(router, exchange)
        finally:
            reading.cancel()
            exchange.stop_frames()

    def _route(self, exchange: Exchange) -> Router:
        scope, root = exchange.scope, self._options.root_path.rstrip("/")
        path = scope["path"]
        for prefix, app in self._prefixes:
            if path == prefix or path.startswith(prefix + "/"):
                scope["root_path"] = root + prefix
                if root:
                    scope["path"], scope["raw_path"] = root + path, root.encode() + scope["raw_path"]
                exchange.app, exchange.route = app, prefix or "/"
                return self._routers[app]
        raise _Answered(404, "No application has this route.")

    async def _read_body(self, scope: Message, receive: Receive, chunks: list[bytes]) -> None:
        limit = self._options.max_body_bytes
        declared = int(dict(scope["headers"]).get(b"content-length", 0))
        size = 0
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                while max(declared, size) <= limit:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise _Answered(400, "The body was cut short.")
                    chunks.append(chunk := message["body"])
                    size += len(chunk)
                    self._held_bytes += len(chunk)
                    if size <= limit:
                        if self._held_bytes > _BODIES_HELD * max(limit, HttpOptions.max_body_bytes):
                            raise _Answered(503, "Too many large requests are under way.")
                        if not message["more_body"]:
                            return
        except TimeoutError:
            raise _Answered(408, f"The body did not arrive within {_BODY_SECONDS} s.") from None
        raise _Answered(413, f"The body is larger than {limit} bytes.")


async def _forward(router: Router, exchange: Exchange) -> None:
    try:
        messages = await router.send(exchange)
    except RayTaskError:
        raise _Answered(500, "Internal Server Error") from None
    except BackPressureError as error:
        raise _Answered(503, f"Not served: {error}.") from None
    except ObjectStoreFullError:
        raise _Answered(503, "Not served: the object store is full.") from None
    except RayError:
        raise _Answered(502, "The replica was lost, and the request may have run.") from None
    await exchange.deliver(messages)
    if exchange.status is None:
        await exchange.answer(500, "Internal Server Error")
