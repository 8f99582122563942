"""Who reads the replies. A thread that waits in `get` does; when none does, the trio thread."""

from __future__ import annotations

import contextlib
import threading

import trio

from tinyray._core_worker.guard import Guard
from tinyray._core_worker.ref import Ref
from tinyray._model.payloads import Failure
from tinyray._wire.loop import Loop
from tinyray._wire.sockets import SocketTransport
from tinyray._wire.switchboard import Events, Switchboard
from tinyray._wire.transport import Receiver
from tinyray._wire.waits import Doorbell

# After a user's thread has read, the trio thread keeps off for a moment. Otherwise both would wake for
# every reply and fight over the GIL.
_FIRST_KEEP_OFF_SECONDS = 0.002
_LONGEST_KEEP_OFF_SECONDS = 0.02
_CATCH_UP_READS = 64


class Waiter:
    """A thread that waits until `needed` more refs are ready. It is a listener on each."""

    __slots__ = ("_reader", "doze", "needed", "stop_at_failure")

    def __init__(self, reader: Reader, needed: int, stop_at_failure: bool) -> None:
        self.needed = needed
        self.stop_at_failure = stop_at_failure
        self.doze: threading.Lock | None = None  # what it sleeps on while another thread reads
        self._reader = reader

    def __call__(self, ref: Ref) -> None:
        self.needed -= 1
        if self.needed == 0 or (self.stop_at_failure and type(ref._payload) is Failure):
            self.finish()

    def finish(self) -> None:
        self.needed = 0
        self.wake()

    def wake(self) -> None:
        if self._reader.leader is self:
            self._reader.board.wake()
        elif self.doze:
            doze, self.doze = self.doze, None
            doze.release()


class Reader:
    """Call the plain methods under the guard, except `sleep`."""

    def __init__(self, loop: Loop, transport: SocketTransport, guard: Guard) -> None:
        self.board = Switchboard(loop, guard)
        self.leader: Waiter | None = None
        self._transport = transport
        self._guard = guard
        self._followers: dict[Waiter, None] = {}
        self._watchers = 0
        self._user_has_read = False
        self._keeping_off = False
        self._needed = Doorbell(loop)
        loop.spawn(self._read_in_background)

    async def carry(self, address: str, receiver: Receiver) -> None:
        dial = self._transport.dial_neighbour if receiver.is_neighbour else self._transport.dial
        with contextlib.closing(await dial(address)) as channel:
            receiver.on_open(channel)
            await self.board.attend(channel, receiver.on_frames)

    def catch_up(self) -> None:
        for _ in range(_CATCH_UP_READS):
            if not self.board.read_arrived():
                break

    def watch(self, change: int) -> None:
        self._watchers += change
        if self._watchers and self._keeping_off and not self.leader:
            self._needed.ring()

    def take_turn(self, waiter: Waiter) -> threading.Lock | None:
        """Lead if nobody does. Otherwise return a lock to sleep on."""
        if self.leader is None:
            self.leader = waiter
            return None
        self._followers[waiter] = None
        doze = waiter.doze = threading.Lock()
        doze.acquire()
        return doze

    def sleep(self, doze: threading.Lock | None, seconds: float) -> Events:
        """It takes nothing from any socket, so an interrupt here loses nothing."""
        if doze:
            doze.acquire(timeout=seconds)
            return []
        try:
            return self.board.poll(seconds)
        except ValueError:  # closed by a shutdown, which has also settled every ref
            return []

    def end_turn(self, waiter: Waiter, events: Events) -> None:
        if self.leader is waiter:
            self.leader = None
            self._user_has_read = True
            self.board.read(events)
        else:
            self._followers.pop(waiter, None)

    def hand_over(self) -> None:
        if self.leader is None:
            if self._followers:
                next(iter(self._followers)).wake()
            elif self._watchers and self._keeping_off:
                self._needed.ring()

    async def _read_in_background(self) -> None:
        while True:
            await trio.lowlevel.wait_readable(self.board.sockets)
            with self._guard:
                self.board.read_arrived()
                self._keeping_off = self.leader is not None or (self._user_has_read and not self._watchers)
            seconds = _FIRST_KEEP_OFF_SECONDS
            while self._keeping_off:
                self._user_has_read = False
                with trio.move_on_after(seconds):
                    await self._needed.wait()
                self._keeping_off = self._user_has_read and not self._watchers
                seconds = min(2 * seconds, _LONGEST_KEEP_OFF_SECONDS)
            self._user_has_read = False
