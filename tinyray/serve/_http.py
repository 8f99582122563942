"""In a replica: runs one HTTP request or WebSocket, through a handler or an ASGI app."""

from __future__ import annotations

import asyncio
import inspect
import logging
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

import tinyray.util
from tinyray.serve._asgi import Message
from tinyray.serve._context import RequestContext
from tinyray.serve._handler import Handler
from tinyray.serve._relay import Relay
from tinyray.serve._responses import as_response

_BODY = "tinyray.body"  # a scope holds the whole body under this key, so that its request can be pickled
_PICKLED_KEYS = (
    "type",
    "asgi",
    "http_version",
    "server",
    "client",
    "scheme",
    "method",
    "root_path",
    "path",
    "raw_path",
    "query_string",
    "headers",
    "path_params",
)

_apps: set[asyncio.Task[None]] = set()  # the loop holds its tasks only weakly

logger = logging.getLogger("tinyray.serve")


async def answer(handler: Handler, scope: Message, relay: Relay, request: RequestContext) -> list[Message]:
    """Return the last messages of the response, or none for a 500. It also ends `request`."""
    scope[_BODY] = relay.body
    if handler.lifespan:
        scope["state"] = handler.lifespan.state.copy()
        return await _run_in_task(handler.app, scope, relay, request)
    if scope["type"] == "websocket":
        request.end()
        relay.status = 403
        return [{"type": "websocket.close"}]
    try:
        response = await as_response(await handler.answer(Request(scope, relay.receive)))
    except BaseException as error:
        request.end(is_cancelled=isinstance(error, asyncio.CancelledError))
        if not isinstance(error, Exception):
            raise
        _log_failure(scope, relay)
        return []
    if type(response).__call__ is not Response.__call__ or response.background is not None:
        return await _run_in_task(response, scope, relay, request)
    request.end()
    relay.status = response.status_code
    start = {"type": "http.response.start", "status": relay.status, "headers": response.raw_headers}
    return [start, {"type": "http.response.body", "body": bytes(response.body)}]


async def _run_in_task(app: Any, scope: Message, relay: Relay, request: RequestContext) -> list[Message]:
    """The app gets a task of its own, since its background tasks run after the response has left."""

    def finish(task: asyncio.Task[None]) -> None:
        _apps.remove(task)
        relay.end()
        request.end()

    _apps.add(task := asyncio.create_task(_run(app, scope, relay)))
    task.add_done_callback(finish)
    try:
        return await relay.rest()
    except asyncio.CancelledError:
        if not relay.is_complete:
            relay.disconnect()
            task.cancel()
            request.cancel_calls()
        raise


async def _run(app: Any, scope: Message, relay: Relay) -> None:
    try:
        await app(scope, relay.receive, relay.send)
    except asyncio.CancelledError:
        # Starlette never closes a plain generator: Python does, once nothing refers to it. A cancelled task
        # would keep this error, and through its traceback the generator.
        pass
    except Exception:
        if not relay.is_gone:
            _log_failure(scope, relay)
            if relay.status == 101:
                await relay.send({"type": "websocket.close", "code": 1011})
    finally:
        if inspect.isasyncgen(pieces := getattr(app, "body_iterator", None)):
            await pieces.aclose()


def _log_failure(scope: Message, relay: Relay) -> None:
    relay.has_failed = True
    logger.exception("%s %r failed", scope.get("method", "WEBSOCKET"), scope["path"])


def _portable(request: Request) -> tuple[Message, bytes]:
    scope = request.scope
    return {key: scope[key] for key in _PICKLED_KEYS if key in scope}, scope.get(_BODY, b"")


def _restore(parts: tuple[Message, bytes]) -> Request:
    scope, body = parts
    unread = [body]

    async def receive() -> Message:
        if not unread:
            await asyncio.Future()  # if its client leaves, the call is cancelled
        return {"type": "http.request", "body": unread.pop(), "more_body": False}

    return Request(scope | {_BODY: body}, receive)


def make_requests_picklable() -> None:
    tinyray.util.register_serializer(Request, serializer=_portable, deserializer=_restore)
