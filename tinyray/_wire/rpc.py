"""Requests and replies over channels. A frame is `(kind, call number, message name, body)`."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import logging
from collections.abc import Callable, Mapping
from random import Random
from typing import Any, TypeVar, cast

import trio

from tinyray import exceptions
from tinyray._wire.codec import Frame
from tinyray._wire.loop import Changes, Loop, sole
from tinyray._wire.messages import Request
from tinyray._wire.retry import Unanswered, patience, retrying
from tinyray._wire.transport import Channel, ChannelClosed, Listener, Transport

R = TypeVar("R")

Handlers = Mapping[type[Request[Any]], Callable[[Any], Any]]

REQUEST, REPLY, ERROR, ABANDON = range(4)

# A request past either bound is ignored, as if it were lost, and its sender repeats it.
_MAX_OPEN_REQUESTS = 50_000
_MAX_REPLY_BACKLOG_BYTES = 32 << 20

logger = logging.getLogger("tinyray")


class _Call:
    def __init__(self, number: int, request: Request[Any]) -> None:
        self.frame = (REQUEST, number, type(request).__name__, request)
        self.reply: Frame | None = None
        self.changes = Changes()
        self.connection: _Connection | None = None


class _Connection:
    def __init__(self) -> None:
        self.channel: Channel | None = None
        self.failure: ChannelClosed | None = None
        self.calls: dict[int, _Call] = {}

    def send(self, call: _Call) -> None:
        repeated = call.connection is self
        call.connection = self
        self.calls[call.frame[1]] = call
        if self.channel and not (repeated and self.channel.backlog):
            self.channel.send(call.frame)

    def forget(self, call: _Call) -> None:
        _, number, name, _ = call.frame
        del self.calls[number]
        if self.channel and call.reply is None:
            self.channel.send((ABANDON, number, name, None))


class Caller:
    """Makes requests, over one connection for each address."""

    def __init__(self, loop: Loop, transport: Transport, random: Random) -> None:
        self._loop = loop
        self._transport = transport
        self._random = random
        self._numbers = itertools.count()
        self._connections: dict[str, _Connection] = {}

    async def call(
        self, address: str, request: Request[R], give_up_on: tuple[type[ChannelClosed], ...] = ()
    ) -> R:
        """Repeat the request until it is answered."""
        call = _Call(next(self._numbers), request)
        failure = None
        try:
            async for attempt in retrying(self._random):
                with attempt:
                    failure = await self._attempt(address, call, attempt.retry_state.attempt_number)
                    if failure and not isinstance(failure, give_up_on):
                        raise type(failure)(*failure.args)
        finally:
            if call.connection:
                call.connection.forget(call)
        if failure:
            raise type(failure)(*failure.args)
        assert call.reply is not None
        kind, _, _, body = call.reply
        if kind == ERROR:
            raise _rebuild(*body)
        return cast(R, body)

    async def _attempt(self, address: str, call: _Call, attempt: int) -> Exception | None:
        if call.reply:
            return None
        connection = self._connections.get(address)
        if connection is None:
            connection = self._connections[address] = _Connection()
            self._loop.spawn(self._maintain, address, connection)
        connection.send(call)
        with trio.move_on_after(patience(attempt)):
            await call.changes.until(lambda: call.reply or connection.failure)
        if call.reply:
            return None
        return connection.failure or Unanswered()

    async def _maintain(self, address: str, connection: _Connection) -> None:
        try:
            with contextlib.closing(await self._transport.dial(address)) as channel:
                connection.channel = channel
                for call in connection.calls.values():
                    channel.send(call.frame)
                while True:
                    for frame in await channel.receive():
                        if answered := connection.calls.get(frame[1]):
                            answered.reply = frame
                            answered.changes.notify()
        except ChannelClosed as error:
            connection.failure = error.with_traceback(None)
        del self._connections[address]
        for call in connection.calls.values():
            call.changes.notify()


async def serve(listener: Listener, handlers: Handlers) -> None:
    """Answer requests until cancelled. A handler is cancelled when its caller no longer waits."""

    async def attend(channel: Channel) -> None:
        running: dict[int, trio.CancelScope] = {}

        async def answer(number: int, request: Request[Any]) -> None:
            with running[number]:
                kind, body = await _handle(handlers, request)
                channel.send((kind, number, type(request).__name__, body))
            del running[number]

        async with trio.open_nursery() as nursery:
            with contextlib.suppress(ChannelClosed):
                while True:
                    for frame in await channel.receive():
                        kind, number, _, request = _checked(frame)
                        if number in running:
                            if kind == ABANDON:
                                running[number].cancel()
                        elif (
                            kind == REQUEST
                            and len(running) < _MAX_OPEN_REQUESTS
                            and channel.backlog < _MAX_REPLY_BACKLOG_BYTES
                        ):
                            running[number] = trio.CancelScope()
                            nursery.start_soon(answer, number, request)
            nursery.cancel_scope.cancel()

    await listener.serve(attend)


def _checked(frame: object) -> Frame:
    if not (isinstance(frame, tuple) and len(frame) == 4 and isinstance(frame[1], int)):
        raise ChannelClosed("the peer sent something that is not a request")
    return frame


async def _handle(handlers: Handlers, request: Request[Any]) -> tuple[int, object]:
    try:
        reply = handlers[type(request)](request)
        return REPLY, await reply if inspect.iscoroutine(reply) else reply
    except Exception as caught:
        error = sole(caught)
        if isinstance(error, exceptions.RayError):
            return ERROR, (type(error).__name__, str(error))
        logger.exception("handling %s failed", type(request).__name__)
        return ERROR, ("RaySystemError", f"handling {type(request).__name__} failed: {error!r}")


def _rebuild(class_name: str, message: str) -> Exception:
    error: Exception = getattr(exceptions, class_name, exceptions.RaySystemError)(message)
    return error
