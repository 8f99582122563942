"""The ASGI types that proxies and replicas share."""

from collections.abc import Awaitable, Callable
from typing import Any

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


def connection_lost() -> Message:
    """What a WebSocket's handler receives when its client has gone without closing."""
    return {"type": "websocket.disconnect", "code": 1006}
