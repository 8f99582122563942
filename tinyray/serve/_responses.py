"""In a replica: makes a Starlette request of what the proxy sent, and plain data of what the user returns."""

from __future__ import annotations

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Message

from tinyray.serve._router import Reply

_MAX_STREAMED_BYTES = 256 << 20

logger = logging.getLogger("tinyray.serve")


async def respond(handler: Callable[[Request], Awaitable[Any]], scope: dict[str, Any], body: bytes) -> Reply:
    unread = [body]

    async def receive() -> Message:
        if not unread:
            await asyncio.Future()  # the next message could only be a disconnect
        return {"type": "http.request", "body": unread.pop(), "more_body": False}

    try:
        response = _as_response(await handler(Request(scope, receive)))
        if type(response).__call__ is Response.__call__ and response.background is None:
            return response.status_code, response.raw_headers, bytes(response.body)
        return await _collect(response, scope, receive)
    except Exception:
        logger.exception("%s %r failed", scope["method"], scope["path"])
        response = PlainTextResponse("Internal Server Error", 500)
        return response.status_code, response.raw_headers, bytes(response.body)


def _as_response(value: object) -> Response:
    if isinstance(value, Response):
        return value
    if isinstance(value, str) or value is None:
        return PlainTextResponse(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return Response(bytes(value), media_type="application/octet-stream")
    return Response(json.dumps(value, allow_nan=False, default=_as_plain_data), media_type="application/json")


def _as_plain_data(value: Any) -> Any:
    if hasattr(value, "tolist"):  # an array, or one of its scalars
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} is not JSON data: return text, bytes, JSON data or a Response")


async def _collect(
    response: Response, scope: dict[str, Any], receive: Callable[[], Awaitable[Message]]
) -> Reply:
    start: dict[str, Any] = {}
    body = bytearray()

    async def send(message: Message) -> None:
        if message["type"] == "http.response.start":
            start.update(message)
        body.extend(message.get("body", b""))
        if len(body) > _MAX_STREAMED_BYTES:
            raise ValueError(f"a response is sent whole, and this one passed {_MAX_STREAMED_BYTES >> 20} MiB")

    await response(scope, receive, send)
    return start["status"], list(start.get("headers", ())), bytes(body)
