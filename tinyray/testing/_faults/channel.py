"""A channel whose frames, in both directions, are subject to the rules in force."""

from __future__ import annotations

from collections.abc import Callable

import trio

from tinyray._wire import rpc
from tinyray._wire.codec import Frame
from tinyray._wire.transport import Channel, ChannelClosed
from tinyray.testing._faults.rules import Leg, Rule, RuleBook

FULL_BACKLOG_BYTES = 1 << 20

_LEGS: dict[int, Leg] = {rpc.REQUEST: "request", rpc.REPLY: "reply", rpc.ERROR: "reply"}
_MAX_DELAYED = 10_000  # more are lost, and their senders repeat them


class FaultyChannel:
    """While `is_open` is false nothing passes, and nothing is lost."""

    def __init__(
        self, inner: Channel, book: RuleBook, is_open: Callable[[], bool], unread: list[Frame]
    ) -> None:
        self._inner = inner
        self._book = book
        self._is_open = is_open
        self._unjudged = unread
        self._arrived: list[Frame] = []
        self._stalled: list[Frame] = []
        self._held_back: set[tuple[Leg, int]] = set()
        self._delayed = 0
        self._reading = trio.CancelScope()

    @property
    def backlog(self) -> int:
        return self._inner.backlog + bool(self._stalled) * FULL_BACKLOG_BYTES

    def send(self, frame: Frame) -> None:
        self._judge(frame, self._pass_out)

    async def receive(self) -> list[Frame]:
        while True:
            await self._book.changes.until(self._is_open)
            frames, self._unjudged = self._unjudged, []
            for frame in frames:
                self._judge(frame, self._pass_in)
            if frames := self._arrived:
                self._arrived = []
                return frames
            with trio.CancelScope() as self._reading:
                try:
                    self._unjudged = await self._inner.receive()
                except ChannelClosed:
                    await self._book.changes.until(self._is_open)
                    raise

    def close(self) -> None:
        self._inner.close()

    def _pass_in(self, frame: Frame) -> None:
        self._arrived.append(frame)
        self._reading.cancel()

    def _pass_out(self, frame: Frame) -> None:
        if self._is_open() and not self._stalled:
            self._inner.send(frame)
            return
        if not self._stalled:
            self._book.loop.spawn(self._send_stalled)
        self._stalled.append(frame)

    async def _send_stalled(self) -> None:
        await self._book.changes.until(self._is_open)
        for frame in self._stalled:
            self._inner.send(frame)
        self._stalled.clear()

    def _judge(self, frame: Frame, deliver: Callable[[Frame], None]) -> None:
        match frame:
            case (int(kind), int(number), str(name), _) if kind in _LEGS:  # not a call, nor a probe
                key = _LEGS[kind], number
                if key in self._held_back:
                    return  # a repeat would let the message slip past its own delay
                for rule in self._book.rules:
                    if (delays := rule._judge(name, key[0])) is not None:
                        self._book.changes.notify()
                        for seconds in delays:
                            if not seconds:
                                deliver(frame)
                            elif self._delayed < _MAX_DELAYED:
                                self._delay(
                                    rule, seconds, key if all(delays) else None, lambda: deliver(frame)
                                )
                        return
        deliver(frame)

    def _delay(
        self, rule: Rule, seconds: float, key: tuple[Leg, int] | None, deliver: Callable[[], None]
    ) -> None:
        async def later() -> None:
            with trio.move_on_after(seconds):
                await self._book.changes.until(lambda: rule not in self._book.rules)
            self._delayed -= 1
            self._held_back.discard(key)
            deliver()

        self._delayed += 1
        if key:
            self._held_back.add(key)
        self._book.loop.spawn(later)
