"""A client's access to its node's store. A block stays pinned for as long as a view of it exists."""

from __future__ import annotations

import contextlib
import weakref
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import trio

from tinyray._core_worker.remote_memory import Ticket, download, upload
from tinyray._model.payloads import Stored
from tinyray._objects.arena import Mapping, is_on_this_host, layout, parts, write
from tinyray._objects.serialization import Pickled
from tinyray._wire import messages as m
from tinyray._wire.directory import NodeDied
from tinyray._wire.waits import Changes, Doorbell
from tinyray.exceptions import RaySystemError

if TYPE_CHECKING:
    from tinyray._core_worker.client import Client

R = TypeVar("R")

_UNPIN_BATCH_SECONDS = 0.002


class DriverMoved(Exception):
    """The store died with its node, and this driver now uses that of another."""


class _Pin(weakref.ref[Any]):
    __slots__ = ("block", "number")
    number: int
    block: tuple[int, int] | None  # its offset and size, once it may be read or written


class SharedMemory:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._mapping: Mapping | None = None
        self._pins: dict[int, _Pin] = {}
        self._next_pin = 0
        self._dropped: deque[_Pin] = deque()
        self._bell = Doorbell(client.loop)
        self._moves = Changes()
        client.loop.spawn(self._unpin_dropped)
        client.loop.defer(self._unmap)

    async def create(self, stored: Stored) -> tuple[Any, int]:
        """A window and the offset to write at. The block is safe until the window is dropped."""
        if stored.node != self._client.node.ref:
            raise DriverMoved
        window, pin = self._new_window()
        offset = await self._call(m.CreateObject(stored, self._client.peer, pin.number))
        if not isinstance(window, Ticket):
            pin.block = offset, layout(stored.sizes)[-1]
        return window, offset

    def write(self, stored: Stored, value: Pickled) -> None:
        """On a user's thread."""
        window, offset = self._client.loop.run(self.create, stored)
        if isinstance(window, Ticket):
            self._client.loop.run(upload, self._call, self._client.peer.id, window.pin, value)
        else:
            write(window, offset, value)

    async def open(self, objects: Sequence[Stored]) -> list[list[memoryview]]:
        while True:
            with contextlib.suppress(DriverMoved):
                return await self._open(objects)

    def follow_move(self) -> None:
        """Views of the old store stay valid, since each holds its mapping."""
        self._unmap()
        self._moves.notify()

    async def _open(self, objects: Sequence[Stored]) -> list[list[memoryview]]:
        # The windows come first, so that a request that is given up on is still unpinned.
        windows = [self._new_window() for _ in objects]
        offsets = await self._call(m.PinObjects(tuple(objects), self._client.peer, windows[0][1].number))
        views = []
        for stored, offset, (window, pin) in zip(objects, offsets, windows, strict=True):
            if isinstance(window, Ticket):
                views.append(await download(self._call, self._client.node.ref, stored))
            else:
                pin.block = offset, layout(stored.sizes)[-1]
                views.append(parts(window, offset, stored.sizes))
        return views

    def copy_out_live_views(self) -> None:
        """This client is leaving a store that lives on, and that will reuse its blocks."""
        blocks = {pin.block: window for pin in list(self._pins.values()) if pin.block and (window := pin())}
        for block, window in blocks.items():
            window.mapping.make_private(*block)

    def _new_window(self) -> tuple[Any, _Pin]:
        if self._mapping is None and is_on_this_host(self._client.node.arena):
            self._mapping = Mapping(self._client.node.arena)
        window = self._mapping.window() if self._mapping else Ticket(self._next_pin)
        pin = self._pins[self._next_pin] = _Pin(window, self._on_drop)
        pin.number, pin.block = self._next_pin, None
        self._next_pin += 1
        return window, pin

    def _unmap(self) -> None:
        self._mapping = None

    async def _call(self, request: m.Request[R]) -> R:
        client, node = self._client, self._client.node
        try:
            return await client.directory.call_node(node.ref, request)
        except NodeDied:
            if client.peer.is_driver:  # which moves, or else is cut off
                await self._moves.until(lambda: client.node is not node)
                raise DriverMoved from None
            raise RaySystemError("this process's node has died, and its object store with it") from None

    def _on_drop(self, pin: _Pin) -> None:
        self._dropped.append(pin)
        self._bell.ring()

    async def _unpin_dropped(self) -> None:
        client = self._client
        while True:
            await self._bell.wait()
            numbers = tuple(
                self._pins.pop(self._dropped.popleft().number).number for _ in range(len(self._dropped))
            )
            client.loop.spawn(
                client.directory.tell_node, client.node.ref, m.UnpinObjects(client.peer.id, numbers)
            )
            await trio.sleep(_UNPIN_BATCH_SECONDS)
