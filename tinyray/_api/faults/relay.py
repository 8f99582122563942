"""Carries frames between a cluster's processes, as far as the faults in force allow."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import NamedTuple

import trio

from tinyray._api.faults.rules import Leg, Rule
from tinyray._wire import rpc
from tinyray._wire.codec import Frame
from tinyray._wire.loop import Changes, Loop, race
from tinyray._wire.relayed import CONNECTED, GO_DIRECT
from tinyray._wire.sockets import SocketTransport
from tinyray._wire.transport import Channel, ChannelClosed

_LEGS: dict[int, Leg] = {rpc.REQUEST: "request", rpc.REPLY: "reply", rpc.ERROR: "reply"}
_MAX_BACKLOG_BYTES = 1 << 20
_MAX_DETAINED = 10_000  # on one connection; more are lost, and their senders repeat them
_DRAIN_PAUSE_SECONDS = 0.002


class Place(NamedTuple):
    address: str
    home: str  # its raylet's address, if it is a worker
    takes_calls: bool = False


class Relay:
    def __init__(self, loop: Loop, locate: Callable[[str], Place], node_at: Callable[[str | None], str]) -> None:
        self.rules: dict[Rule, None] = {}  # the oldest that matches acts
        self.changes = Changes()
        self._locate = locate
        self._node_at = node_at
        self._transport = SocketTransport(loop)
        listener = self._transport.listen()
        self.address = listener.address
        loop.spawn(listener.serve, self._attend)

    async def _attend(self, near: Channel) -> None:
        with contextlib.suppress(ChannelClosed):
            match await near.receive():
                case [(str() | None as home, str(address))]:
                    target = self._locate(address)
                case _:
                    return
            # No fault can come between a worker and a caller on its own node.
            if target.takes_calls and self._node_at(home) == self._node_at(target.home):
                near.send((GO_DIRECT, ""))
                return

            def is_open() -> bool:
                return not any(
                    rule._cuts(self._node_at(home), self._node_at(target.home)) for rule in self.rules
                )

            if not is_open():
                await race(lambda: self.changes.until(is_open), near.receive)  # or the dialer gives up
            try:
                far = await self._transport.dial(target.address)
            except ChannelClosed as error:
                near.send((type(error).__name__, str(error)))
                return
            with contextlib.closing(far):
                near.send((CONNECTED, ""))
                await race(lambda: self._pump(near, far, is_open), lambda: self._pump(far, near, is_open))

    async def _pump(self, source: Channel, sink: Channel, is_open: Callable[[], bool]) -> None:
        """Across a cut nothing passes, not even the news that a connection has closed, until it heals."""
        detained: set[int] = set()  # call numbers

        async def deliver_later(rule: Rule, frame: Frame, seconds: float) -> None:
            with trio.move_on_after(seconds):
                await self.changes.until(lambda: rule not in self.rules)
            await self.changes.until(is_open)
            detained.discard(frame[1])
            sink.send(frame)

        def forward(frame: Frame) -> None:
            leg = _leg_of(frame)
            if leg and frame[1] in detained:
                return  # a repeat would let the message slip past its own delay
            for rule in self.rules if leg else ():
                if leg and (delays := rule._judge(frame[2], leg)) is not None:
                    self.changes.notify()
                    for seconds in delays:
                        if not seconds:
                            sink.send(frame)
                        elif len(later.child_tasks) < _MAX_DETAINED:
                            later.start_soon(deliver_later, rule, frame, seconds)
                            if all(delays):
                                detained.add(frame[1])
                    return
            sink.send(frame)

        async with trio.open_nursery() as later:
            with contextlib.suppress(ChannelClosed):
                while True:
                    frames = await source.receive()
                    await self.changes.until(is_open)
                    for frame in frames:
                        forward(frame)
                    await _drain(sink, _MAX_BACKLOG_BYTES)
            await self.changes.until(is_open)
            await _drain(sink, 0)
            later.cancel_scope.cancel()


def _leg_of(frame: object) -> Leg | None:
    """None for all but a control message, such as a call or a probe."""
    match frame:
        case (int(kind), int(), str(), _):
            return _LEGS.get(kind)
    return None


async def _drain(channel: Channel, limit: int) -> None:
    while channel.backlog > limit:
        await trio.sleep(_DRAIN_PAUSE_SECONDS)
