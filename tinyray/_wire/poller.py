"""Lets whichever thread waits for calls or replies read their sockets itself.

Handing each frame from the trio thread to the thread that wants it would halve the call rate.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from tinyray._boundary import lock as boundary_lock
from tinyray._process import descriptors
from tinyray._wire.channel import SocketChannel
from tinyray._wire.codec import Frame
from tinyray._wire.loop import Loop
from tinyray._wire.transport import ChannelClosed
from tinyray._wire.waits import Doorbell

Events = list[tuple[int, int]]

_MAX_EVENTS = 64


class Poller:
    """`poll` blocks and takes nothing from a socket, so it may be interrupted. `read` needs the lock."""

    def __init__(self, loop: Loop, lock: AbstractContextManager[object]) -> None:
        self._loop = loop
        self._lock = lock
        self._channels: dict[
            int, tuple[SocketChannel, Callable[[list[Frame]], None], Callable[[], None]]
        ] = {}
        self._poller = descriptors.Poller()
        self._alarm = descriptors.new_alarm()
        self._poller.register(self._alarm, descriptors.READABLE)
        # The same sockets without the alarm, for a reader that must not take another thread's wake-up.
        self.sockets = descriptors.Poller()
        loop.defer(self._close)

    def fileno(self) -> int:
        return self._poller.fileno()

    async def receive_from(
        self,
        channel: SocketChannel,
        deliver: Callable[[list[Frame]], None],
        on_end: Callable[[], None] | None = None,
    ) -> None:
        """Have the channel's frames delivered until it ends. `on_end` runs in the thread that finds that."""
        fd = channel.fileno()
        ended = Doorbell(self._loop)

        def end() -> None:
            if on_end:
                on_end()
            ended.ring()

        with self._lock:
            channel.lock = boundary_lock  # so that a finalizer that cuts into a send knows not to wait
            self._channels[fd] = channel, deliver, end
            self._poller.register(fd, descriptors.READABLE)
            self.sockets.register(fd, descriptors.READABLE)
        try:
            await ended.wait()
        finally:
            with self._lock:
                self._hang_up(fd)

    def _hang_up(self, fd: int) -> None:
        if self._channels.pop(fd, None):
            self._poller.unregister(fd)
            self.sockets.unregister(fd)

    def poll(self, seconds: float) -> Events:
        return self._poller.poll(seconds, _MAX_EVENTS)

    def read(self, events: Events) -> None:
        for fd, _ in events:
            if entry := self._channels.get(fd):
                channel, deliver, end = entry
                try:
                    frames = channel.receive_now()
                except ChannelClosed:
                    self._hang_up(fd)
                    end()
                else:
                    deliver(frames)
            elif fd == self._alarm:
                with suppress(BlockingIOError):
                    descriptors.clear_alarm(fd)

    def read_arrived(self) -> bool:
        """Read each socket that has data, once. Say whether any had."""
        events = self.sockets.poll(0, len(self._channels)) if self._channels else []
        self.read(events)
        return bool(events)

    def has_unread(self) -> bool:
        return bool(self.sockets.poll(0, 1))

    def wake(self) -> None:
        """End a `poll`. The caller holds the lock."""
        if self._alarm >= 0:
            descriptors.ring_alarm(self._alarm, 1)

    def _close(self) -> None:
        with self._lock:
            self._channels.clear()
            self.sockets.close()
            self._poller.close()
            os.close(self._alarm)
            self._alarm = -1
