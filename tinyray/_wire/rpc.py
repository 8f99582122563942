"""Requests and replies over channels. A frame is `(kind, call number, message name, body)`.

An answer may rightly take hours, so silence says nothing. Instead, a caller now and then probes with the
numbers of its open calls, and repeats those that the peer says are missing.

Under `init()` the driver, the GCS and the raylet share a thread, and call one another's handlers directly.
"""

from __future__ import annotations

import contextlib
import itertools
import logging
import math
from collections.abc import Awaitable, Callable, Mapping
from random import Random
from types import CoroutineType
from typing import Any, NoReturn, TypeVar, cast

import tenacity
import trio

from tinyray import exceptions
from tinyray._wire.codec import Frame
from tinyray._wire.loop import Loop, sole
from tinyray._wire.messages import Request
from tinyray._wire.sockets import RELAY_SUFFIX, UNIX_SCHEME, SocketTransport
from tinyray._wire.transport import Channel, ChannelClosed, Listener, Transport
from tinyray._wire.waits import Changes

R = TypeVar("R")

Handlers = Mapping[type[Request[Any]], Callable[[Any], Any]]

REQUEST, REPLY, ERROR, ABANDON, PROBE, MISSING = range(6)

_FIRST_PAUSE_SECONDS = 0.01
_LONGEST_PAUSE_SECONDS = 0.5
_FIRST_PROBE_SECONDS = 0.1
_LONGEST_PROBE_SECONDS = 2.0

# A request past either bound is ignored, as if it were lost, and its sender repeats it.
_MAX_OPEN_REQUESTS = 50_000
_MAX_REPLY_BACKLOG_BYTES = 32 << 20

logger = logging.getLogger("tinyray")


class _Lost(Exception):
    """The peer has no such request in hand, so the request or its reply was lost."""


_WORTH_REPEATING = tenacity.retry_if_exception_type((_Lost, ChannelClosed))


class _Call:
    def __init__(self, number: int, address: str, request: Request[Any]) -> None:
        self.address = address
        self.frame = (REQUEST, number, type(request).__name__, request)
        self.reply: Frame | None = None
        self.failure: Exception | None = None  # of its latest attempt
        self.changes = Changes()
        self.connection: _Connection | None = None

    def fail_attempt(self, failure: Exception) -> None:
        self.failure = failure
        self.changes.notify()

    async def attempt_ends(self) -> None:
        while not (self.reply or self.failure):
            await self.changes.next()


class _Connection:
    def __init__(self) -> None:
        self.channel: Channel | None = None
        self.calls: dict[int, _Call] = {}
        self._quiet = trio.CancelScope()  # it ends when the next probe is due
        self._pause = _FIRST_PROBE_SECONDS

    def send(self, call: _Call) -> None:
        call.connection, call.failure = self, None
        self.calls[call.frame[1]] = call
        if self.channel:
            self.channel.send(call.frame)
            self._pause = _FIRST_PROBE_SECONDS
            if (due := trio.current_time() + self._pause) < self._quiet.deadline:
                self._quiet.deadline = due

    def forget(self, call: _Call) -> None:
        _, number, name, _ = call.frame
        del self.calls[number]
        if self.channel and call.reply is None:
            self.channel.send((ABANDON, number, name, None))

    async def run(self, channel: Channel) -> NoReturn:
        self.channel = channel
        for call in self.calls.values():
            channel.send(call.frame)
        while True:
            with trio.move_on_after(self._pause if self.calls else math.inf) as self._quiet:
                while True:
                    for frame in await channel.receive():
                        self._deliver(_checked(frame))
            self._pause = min(2 * self._pause, _LONGEST_PROBE_SECONDS)
            if self.calls and not channel.backlog:
                channel.send((PROBE, 0, "", tuple(self.calls)))

    def _deliver(self, frame: Frame) -> None:
        if frame[0] == MISSING:
            for number in frame[3]:
                if call := self.calls.get(number):
                    call.fail_attempt(_Lost())
        elif call := self.calls.get(frame[1]):
            call.reply = frame
            call.changes.notify()


class Caller:
    """Makes requests, over one connection for each address."""

    def __init__(self, loop: Loop, transport: Transport, random: Random) -> None:
        self.loop = loop
        self._transport = transport
        self._random = random
        self._may_call_directly = type(transport) is SocketTransport  # any other may have faults to apply
        self._numbers = itertools.count(1)
        self._connections: dict[str, _Connection] = {}

    def is_direct(self, address: str) -> bool:
        return self._may_call_directly and address in _direct_servers()

    async def call(
        self, address: str, request: Request[R], give_up_on: tuple[type[ChannelClosed], ...] = ()
    ) -> R:
        """Repeat it until it is answered. Give it a deadline, or call through a `Directory`."""
        if self.is_direct(address):
            with contextlib.suppress(ChannelClosed):  # then the sockets tell what has become of it
                return await _direct_servers()[address].answer(request)
        call = _Call(next(self._numbers), address, request)
        try:
            self._send(call)
            await self._repeat_until_answered(call, give_up_on)
        finally:
            if call.connection:
                call.connection.forget(call)
        assert call.reply is not None
        kind, _, _, body = call.reply
        if kind == ERROR:
            raise _rebuild(*body)
        return cast(R, body)

    async def _repeat_until_answered(self, call: _Call, give_up_on: tuple[type[ChannelClosed], ...]) -> None:
        await call.attempt_ends()
        if call.reply:
            return  # the usual case, which does not pay for tenacity
        async for attempt in tenacity.AsyncRetrying(
            sleep=trio.sleep, wait=self._pause, retry=_WORTH_REPEATING
        ):
            if attempt.retry_state.attempt_number > 1 and not call.reply:
                self._send(call)
                await call.attempt_ends()
            if call.failure and not call.reply:
                fresh = type(call.failure)(*call.failure.args)  # one failure can be that of many calls
                if isinstance(fresh, give_up_on):
                    raise fresh
                with attempt:
                    raise fresh
            else:
                attempt.retry_state.set_result(None)

    def _pause(self, state: tenacity.RetryCallState) -> float:
        doubled = _FIRST_PAUSE_SECONDS * (1 << min(state.attempt_number - 1, 16))
        return min(doubled, _LONGEST_PAUSE_SECONDS) * self._random.uniform(0.5, 1)

    def _send(self, call: _Call) -> None:
        connection = self._connections.get(call.address)
        if connection is None:
            connection = self._connections[call.address] = _Connection()
            self.loop.spawn(self._maintain, call.address, connection)
        connection.send(call)

    async def _maintain(self, address: str, connection: _Connection) -> None:
        try:
            with contextlib.closing(await self._transport.dial(address)) as channel:
                await connection.run(channel)
        except ChannelClosed as error:
            del self._connections[address]
            for call in connection.calls.values():
                call.fail_attempt(error.with_traceback(None))


async def serve(listener: Listener, handlers: Handlers) -> None:
    """Answer requests until cancelled. A handler is cancelled when its caller no longer waits."""

    async def serve_channel(channel: Channel) -> None:
        async with trio.open_nursery() as nursery:
            server = _Server(channel, handlers, nursery)
            with contextlib.suppress(ChannelClosed):
                while True:
                    for frame in await channel.receive():
                        server.accept(*_checked(frame))
            nursery.cancel_scope.cancel()

    direct = _direct_servers()[listener.address] = _DirectServer(handlers)
    try:
        await listener.serve(serve_channel)
    finally:
        _direct_servers().pop(listener.address, None)
        direct.close()


class _DirectServer:
    """Runs a handler in its caller's task, with the same outcomes as over a socket."""

    def __init__(self, handlers: Handlers) -> None:
        self._handlers = handlers
        self._open: dict[trio.CancelScope, None] = {}

    async def answer(self, request: Request[R]) -> R:
        with trio.CancelScope() as scope:
            self._open[scope] = None
            try:
                reply = self._handlers[type(request)](request)
                if isinstance(reply, CoroutineType):
                    reply = await reply
                await trio.lowlevel.checkpoint()  # or a loop of requests would let no other task run
                return cast(R, reply)
            except Exception as error:
                failure = _describe(type(request).__name__, sole(error))
            finally:
                del self._open[scope]
            raise _rebuild(*failure)
        raise ChannelClosed("it has stopped serving")

    def close(self) -> None:
        for scope in self._open:
            scope.cancel()


_DIRECT_SERVERS: trio.lowlevel.RunVar[dict[str, _DirectServer]] = trio.lowlevel.RunVar("direct servers")


def _direct_servers() -> dict[str, _DirectServer]:
    """Those of this thread, by address."""
    try:
        return _DIRECT_SERVERS.get()
    except LookupError:
        _DIRECT_SERVERS.set({})
        return _DIRECT_SERVERS.get()


class _Server:
    def __init__(self, channel: Channel, handlers: Handlers, nursery: trio.Nursery) -> None:
        self._channel = channel
        self._handlers = handlers
        self._nursery = nursery
        self._open: dict[int, trio.CancelScope] = {}

    def accept(self, kind: int, number: int, name: str, body: Any) -> None:
        if self._channel.backlog > _MAX_REPLY_BACKLOG_BYTES and kind != ABANDON:
            return
        if kind == PROBE:
            self._channel.send((MISSING, 0, "", tuple(number for number in body if number not in self._open)))
        elif number in self._open:
            if kind == ABANDON:
                self._open[number].cancel()
        elif kind == REQUEST and len(self._open) < _MAX_OPEN_REQUESTS:
            try:
                reply = self._handlers[type(body)](body)
                if isinstance(reply, CoroutineType):
                    self._open[number] = trio.CancelScope()
                    self._nursery.start_soon(self._answer_later, number, name, reply)
                else:
                    self._channel.send((REPLY, number, name, reply))
            except Exception as error:
                self._channel.send((ERROR, number, name, _describe(name, error)))

    async def _answer_later(self, number: int, name: str, reply: Awaitable[object]) -> None:
        with self._open[number]:
            try:
                self._channel.send((REPLY, number, name, await reply))
            except Exception as error:
                self._channel.send((ERROR, number, name, _describe(name, sole(error))))
        del self._open[number]


def _describe(name: str, error: Exception) -> tuple[str, str]:
    if not isinstance(error, exceptions.RayError):
        logger.error("handling %s failed", name, exc_info=error)
        error = exceptions.RaySystemError(f"handling {name} failed: {error!r}")
    return type(error).__name__, str(error)


def _checked(frame: object) -> Frame:
    if not (isinstance(frame, tuple) and len(frame) == 4 and isinstance(frame[1], int)):
        raise ChannelClosed("the peer sent something that is neither a request nor a reply")
    if frame[0] in (PROBE, MISSING) and not isinstance(frame[3], tuple):
        raise ChannelClosed("the peer sent a probe with no numbers")
    return frame


def _rebuild(class_name: str, message: str) -> Exception:
    error: Exception = getattr(exceptions, class_name, exceptions.RaySystemError)(message)
    return error


def transport_towards(
    loop: Loop, address: str, ip: str | None = None, home: str | None = None
) -> SocketTransport:
    """The transport for a process that joins whoever is at `address`."""
    if address.startswith(UNIX_SCHEME) and address.endswith(RELAY_SUFFIX):
        from tinyray._wire.relayed import RelayedTransport

        return RelayedTransport(loop, address, home)
    if address.startswith(UNIX_SCHEME):
        return SocketTransport(loop)
    from tinyray._wire.access import read_token
    from tinyray._wire.addresses import own_ip_towards, parse_address
    from tinyray._wire.tcp import TcpTransport

    return TcpTransport(loop, ip or own_ip_towards(parse_address(address)), read_token())
