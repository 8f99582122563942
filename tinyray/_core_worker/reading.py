"""Who reads the replies. A thread that waits in `get` does; when none does, the trio thread."""

from __future__ import annotations

import contextlib
from _thread import LockType, allocate_lock, get_ident
from time import monotonic

import trio

from tinyray._boundary import commit, is_interrupt
from tinyray._wire.loop import Loop
from tinyray._wire.poller import Events, Poller
from tinyray._wire.sockets import SocketTransport
from tinyray._wire.transport import Receiver
from tinyray._wire.waits import Doorbell

# After a user's thread has read, the trio thread stops reading for a moment. Otherwise both would wake for
# every reply and fight over the GIL.
_FIRST_PAUSE_SECONDS = 0.002
_LONGEST_PAUSE_SECONDS = 0.02
_CATCH_UP_READS = 64
_NEXT_REPLY_SECONDS = 0.001
_SEVERAL = -1


class Reader:
    """One waiting thread leads, and polls the sockets. The others follow, each asleep on a lock."""

    def __init__(self, loop: Loop, transport: SocketTransport) -> None:
        self._poller = Poller(loop, commit)
        self._transport = transport
        self._leader: object = None
        self._followers: dict[object, LockType] = {}
        self._watchers = 0  # futures and async waits, for which only the trio thread reads
        self._waiting_thread = 0  # the only one that has ever waited, or `_SEVERAL`
        self._user_has_read = False
        self._trio_pauses = False
        self._caught_up_at = 0.0
        self._resume_trio = Doorbell(loop)
        loop.spawn(self._read_in_background)

    async def carry(self, address: str, receiver: Receiver) -> None:
        dial = self._transport.dial_neighbour if receiver.is_neighbour else self._transport.dial
        with contextlib.closing(await dial(address)) as channel:
            receiver.on_open(channel)
            await self._poller.receive_from(channel, receiver.on_frames)

    def catch_up(self) -> None:
        before, self._caught_up_at = self._caught_up_at, monotonic()
        if self._caught_up_at - before < _FIRST_PAUSE_SECONDS:  # a run of submissions reads often enough
            self._user_has_read = True
        for _ in range(_CATCH_UP_READS):
            if not self._poller.read_arrived():
                break

    def watch(self, change: int) -> None:
        self._watchers += change
        if self._watchers and self._trio_pauses and not self._leader:
            self._resume_trio.ring()

    def read_next(self) -> None:
        """A user stage. Wait a moment for the next reply, without taking a turn.

        Nobody wakes this wait, so it is made only while no other thread is likely to read that reply.
        """
        if self._trio_pauses and self._waiting_thread == get_ident() and self._leader is None:
            try:
                events = self._poller.sockets.poll(_NEXT_REPLY_SECONDS, 1)
            except (ValueError, OSError) as error:  # as in `sleep`
                if is_interrupt(error):
                    raise
                return
            with commit:
                self._user_has_read = True
                self._poller.read(events)

    def take_turn(self, waiter: object) -> LockType | None:
        """Lead if nobody does. Otherwise return a lock to sleep on."""
        if self._waiting_thread != get_ident():
            self._waiting_thread = _SEVERAL if self._waiting_thread else get_ident()
        if self._leader is None:
            self._leader = waiter
            return None
        lock = self._followers[waiter] = allocate_lock()
        lock.acquire()
        return lock

    def sleep(self, lock: LockType | None, seconds: float) -> Events:
        """A user stage. It takes nothing from any socket, so an interrupt here loses nothing."""
        if lock:
            lock.acquire(timeout=seconds)
            return []
        try:
            return self._poller.poll(seconds)
        except (ValueError, OSError) as error:  # closed by a shutdown, which has also settled every ref
            if is_interrupt(error):
                raise
            return []

    def wake(self, waiter: object) -> None:
        if self._leader is waiter:
            self._poller.wake()
        elif lock := self._followers.pop(waiter, None):
            lock.release()

    def end_turn(self, waiter: object, events: Events) -> None:
        if self._leader is waiter:
            self._leader = None
            self._user_has_read = True
            self._poller.read(events)
        else:
            self._followers.pop(waiter, None)

    def hand_over(self) -> None:
        """A waiter has left. If nobody leads now, wake a follower or the trio thread to read on."""
        if self._leader is None:
            if self._followers:
                self.wake(next(iter(self._followers)))
            elif self._watchers and self._trio_pauses:
                self._resume_trio.ring()

    async def _read_in_background(self) -> None:
        while True:
            await trio.lowlevel.wait_readable(self._poller.sockets)
            with commit:
                self._poller.read_arrived()
                self._trio_pauses = self._leader is not None or (self._user_has_read and not self._watchers)
            seconds = _FIRST_PAUSE_SECONDS
            while self._trio_pauses:
                self._user_has_read = False
                with trio.move_on_after(seconds):
                    await self._resume_trio.wait()
                self._trio_pauses = self._user_has_read and not self._watchers
                seconds = min(2 * seconds, _LONGEST_PAUSE_SECONDS)
            self._user_has_read = False
