"""Connections in memory. Frames go through the real codec, so no two processes share an object.

A connection that carries calls is a reliable stream, as the protocol requires: it can only stall or break.
Control messages can also be lost, delayed, repeated and reordered.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from random import Random

import trio

from tinyray._simulator.history import History
from tinyray._simulator.machine import Process
from tinyray._simulator.timeline import Timeline
from tinyray._wire import calls, rpc
from tinyray._wire.codec import Frame, decode, new_packer
from tinyray._wire.transport import ChannelClosed
from tinyray._wire.waits import Changes

# Given a control frame, the extra delay of each copy of it that arrives.
Tamper = Callable[[Frame], Sequence[float]]

_DIAL_SECONDS = 1.0
_MAX_FRAMES_AN_INSTANT = 100_000
_KINDS = {
    rpc.REPLY: "reply to",
    rpc.ERROR: "error to",
    rpc.ABANDON: "abandon",
    rpc.MISSING: "missing",
}


class Network:
    def __init__(self, history: History, timeline: Timeline, random: Random) -> None:
        self.history = history
        self.timeline = timeline
        self.latencies: Sequence[float] = (0.001,)
        self.tamper: Tamper | None = None
        self.on_send: Callable[[Socket, Frame], None] | None = None
        self.on_request: Callable[[Process, object], None] = lambda receiver, request: None
        self.listeners: dict[str, Listener] = {}
        self.dialled: dict[Socket, None] = {}
        self.stalled: dict[Socket, None] = {}
        self.resumed = Changes()
        self.addresses = itertools.count(1)
        self.pack: Callable[[Frame], bytes] = new_packer().pack
        self._random = random
        self._instant = (0.0, 0)

    def latency(self) -> float:
        return self._random.choice(self.latencies)

    def resume(self) -> None:
        """A partition has healed, or a process has woken."""
        stalled, self.stalled = self.stalled, {}
        for socket in stalled:
            socket.flow()
        self.resumed.notify()

    def count_frame(self, now: float) -> None:
        self._instant = now, self._instant[1] + 1 if self._instant[0] == now else 0
        if self._instant[1] > _MAX_FRAMES_AN_INSTANT:
            self.history.fail("no part spins", "messages go round while no time passes")


def _is_blocked(one: Process, other: Process) -> bool:
    if one.is_frozen or other.is_frozen:
        return True
    return one.host is not other.host and (one.host.is_cut_off or other.host.is_cut_off)


class Socket:
    """One end of a connection."""

    backlog = 0
    far: Socket

    def __init__(self, network: Network, process: Process, carries_calls: bool) -> None:
        self.process = process
        self.carries_calls = carries_calls
        self._network = network
        self._on_the_way: deque[bytes | None] = deque()  # None is the end of the stream
        self._arrived: list[Frame] = []
        self._changes = Changes()
        self._latest_due = 0.0
        self._is_closed = False
        self._has_ended = False
        process.open_files[self.close] = None

    def send(self, frame: Frame) -> None:
        network = self._network
        if network.on_send and not self._is_closed:
            network.on_send(self, frame)
        if self._is_closed:
            return
        delays = network.tamper(frame) if network.tamper and not self.carries_calls else (0,)
        if not delays:
            self.far._note("-x", frame)
        for delay in delays:
            self._transmit(network.pack(frame), delay)

    def send_all(self, frames: list[Frame]) -> None:
        for frame in frames:
            self.send(frame)

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = self._has_ended = True
            del self.process.open_files[self.close]
            self._network.dialled.pop(self, None)
            self._arrived.clear()
            self._changes.notify()
            self._transmit(None, 0)

    def _transmit(self, data: bytes | None, delay: float) -> None:
        network, now = self._network, trio.current_time()
        network.count_frame(now)
        is_queued = self._latest_due >= now
        due = now + network.latency()
        if is_queued:
            due = max(due, self._latest_due)
        if is_queued or due > now:
            self._latest_due = due
        elif not delay:
            return self.far._arrive(data)
        return network.timeline.at(due + delay, lambda: self.far._arrive(data))

    def _arrive(self, data: bytes | None) -> None:
        self._on_the_way.append(data)
        self.flow()

    def flow(self) -> None:
        network = self._network
        if _is_blocked(self.far.process, self.process):
            network.stalled[self] = None
            return
        while self._on_the_way and not self._has_ended:
            data = self._on_the_way.popleft()
            if data is None:
                self._has_ended = True
            else:
                self._arrived.append(frame := decode(data))
                self._note("->", frame)
                if not self.carries_calls and frame[0] == rpc.REQUEST:
                    network.on_request(self.process, frame[3])
        self._changes.notify()

    def take(self) -> list[Frame]:
        frames, self._arrived = self._arrived, []
        return frames

    async def readable(self) -> None:
        while not self._arrived:
            if self._has_ended:
                raise ChannelClosed("the connection was closed")
            await self._changes.next()

    async def receive(self) -> list[Frame]:
        await self.readable()
        return self.take()

    def _note(self, arrow: str, frame: Frame) -> None:
        """Probes that find nothing missing would be most of a trace."""
        history = self._network.history
        if history.traced and (self.carries_calls or frame[2] or (frame[0] == rpc.MISSING and frame[3])):
            history.note(self.far.process, arrow, self.process, *self._describe(frame))

    def _describe(self, frame: Frame) -> tuple[object, ...]:
        if not self.carries_calls:
            kind, number, name, body = frame
            if kind == rpc.REQUEST:
                return f"#{number}", body
            return _KINDS[kind], f"#{number} {name}" if number else "", "" if body is None else body
        if self not in self._network.dialled:  # the worker's end
            return ("call", frame[3], "ticket", frame[1]) if frame[0] == calls.CALL else ("set up", frame[-1])
        return "result for ticket", frame[0], "flags", frame[1], frame[2]


class Listener:
    def __init__(self, network: Network, process: Process, address: str, carries_calls: bool) -> None:
        self.address = address
        self.process = process
        self.carries_calls = carries_calls
        self._network = network
        self._backlog: deque[Socket] = deque()
        self._changes = Changes()
        network.listeners[address] = self

    def connect(self, process: Process) -> Socket:
        near = Socket(self._network, process, self.carries_calls)
        near.far = Socket(self._network, self.process, self.carries_calls)
        near.far.far = near
        self._network.dialled[near] = None
        self._backlog.append(near.far)
        self._changes.notify()
        return near

    async def serve(self, handler: Callable[[Socket], Awaitable[None]]) -> None:
        async def serve_channel(socket: Socket) -> None:
            with contextlib.closing(socket):
                await handler(socket)

        async with trio.open_nursery() as nursery:
            while True:
                await self._changes.until(lambda: self._backlog)
                nursery.start_soon(serve_channel, self._backlog.popleft())


class MemoryTransport:
    """One process's access to the network."""

    def __init__(self, network: Network, process: Process, address: str | None = None) -> None:
        """`address` is where to listen, if that matters."""
        self._network = network
        self._process = process
        self._address = address

    def listen(self, *, carries_calls: bool = False) -> Listener:
        address = self._address or f"{self._process}:{next(self._network.addresses)}"
        return Listener(self._network, self._process, address, carries_calls)

    async def dial(self, address: str) -> Socket:
        network, process = self._network, self._process
        if latency := network.latency():
            await network.timeline.sleep(latency)
        if _is_blocked(process, network.listeners[address].process):
            with trio.move_on_after(_DIAL_SECONDS):
                await network.resumed.until(
                    lambda: not _is_blocked(process, network.listeners[address].process)
                )
        listener = network.listeners[address]
        if _is_blocked(process, listener.process) or not (process.is_alive and listener.process.is_alive):
            raise ChannelClosed("nothing answers there")
        return listener.connect(process)
