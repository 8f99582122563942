"""Makes an HTTP response of what a handler returns."""

from __future__ import annotations

import contextlib
import json
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any, Protocol, runtime_checkable

from starlette.responses import PlainTextResponse, Response, StreamingResponse

_END = object()


@runtime_checkable
class _Array(Protocol):
    """An array, or one of its scalars."""

    def tolist(self) -> Any: ...


async def as_response(value: object) -> Response:
    if isinstance(value, Response):
        return value
    if isinstance(value, str) or value is None:
        return PlainTextResponse(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return Response(bytes(value), media_type="application/octet-stream")
    if isinstance(value, AsyncGenerator):
        return await _streaming(value)
    return Response(_as_json(value), media_type="application/json")


async def _streaming(items: AsyncGenerator[Any, None]) -> Response:
    """The first piece is made before the status is sent, so that an early error is still a 500."""
    first = await anext(items, _END)

    async def pieces() -> AsyncIterator[str | bytes]:
        async with contextlib.aclosing(items):
            item = first
            while item is not _END:
                yield item if isinstance(item, str | bytes) else _as_json(item) + "\n"
                item = await anext(items, _END)

    if isinstance(first, bytes):
        return StreamingResponse(pieces(), media_type="application/octet-stream")
    is_text = first is _END or isinstance(first, str)
    return StreamingResponse(pieces(), media_type="text/plain" if is_text else "application/x-ndjson")


def _as_json(value: object) -> str:
    try:
        return _encode(value)
    except TypeError:  # `default` is not asked about keys
        return _encode(_as_plain_data(value))


def _as_plain_data(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    from fastapi.encoders import jsonable_encoder

    return jsonable_encoder(value, custom_encoder={_Array: _as_plain_data})


_encode = json.JSONEncoder(default=_as_plain_data, separators=(",", ":")).encode
