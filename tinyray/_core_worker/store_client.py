"""This process's access to its node's store. A block stays pinned for as long as a view of it exists."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import trio

from tinyray._boundary import commit
from tinyray._core_worker.identity import Identity
from tinyray._core_worker.threads import Finalizer, Finalizers
from tinyray._model.members import NodeRef
from tinyray._model.payloads import Stored
from tinyray._objects import arena
from tinyray._objects.serialization import Pickled
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory, NodeDied
from tinyray._wire.heirs import free_objects
from tinyray._wire.loop import Loop
from tinyray._wire.waits import Changes

R = TypeVar("R")

_CHUNK_BYTES = 1 << 20


class DriverMoved(Exception):
    """The store died with its node, and this driver now uses that of another."""


class _RemoteWindow:
    """For a driver with no node on its host, whose objects go to and from the store in messages."""


class _Pin(Finalizer):
    """It lasts as long as its window, which every reader and writer of the block holds."""

    __slots__ = ("block", "number")
    number: int
    block: tuple[int, int] | None  # its offset and size, once it may be read or written


class StoreClient:
    def __init__(self, me: Identity, loop: Loop, directory: Directory, finalizers: Finalizers) -> None:
        self._me = me
        self._loop = loop
        self._directory = directory
        self._finalizers = finalizers
        self._mapping: arena.Mapping | None = None
        self._pins: dict[int, _Pin] = {}
        self._pin_numbers = itertools.count()
        self._unpinned: list[int] = []
        self._freed: dict[NodeRef, list[bytes]] = {}
        self._moves = Changes()
        loop.defer(self.follow_move)

    def write(self, stored: Stored, value: Pickled) -> None:
        """A user stage."""
        if place := self._loop.run(self.create, stored, value):
            arena.write(*place, value)

    async def create(self, stored: Stored, value: Pickled) -> tuple[Any, int] | None:
        """A window and the offset to write at, or None if the value had to be uploaded."""
        if stored.node != self._me.node.ref:
            raise DriverMoved
        ((window, pin),) = self._new_windows(1)
        offset = await self._call(m.CreateObject(stored, self._me.peer, pin.number))
        if not isinstance(window, _RemoteWindow):
            pin.block = offset, arena.layout(stored.sizes)[-1]
            return window, offset
        for offset, part in arena.placed_parts(value):
            for start in range(0, len(part), _CHUNK_BYTES):
                data = bytes(part[start : start + _CHUNK_BYTES])
                await self._call(m.WriteObject(self._me.peer.id, pin.number, offset + start, data))
        return None

    async def open(self, objects: Sequence[Stored]) -> list[list[memoryview]]:
        while True:
            with contextlib.suppress(DriverMoved):
                return await self._open(objects)

    async def _open(self, objects: Sequence[Stored]) -> list[list[memoryview]]:
        # The windows come first, so that a request that is given up on is still unpinned.
        windows = self._new_windows(len(objects))
        offsets = await self._call(m.PinObjects(tuple(objects), self._me.peer, windows[0][1].number))
        views = []
        for stored, offset, (window, pin) in zip(objects, offsets, windows, strict=True):
            size = arena.layout(stored.sizes)[-1]
            if isinstance(window, _RemoteWindow):
                window, offset = await self._download(stored.key, size), 0
            else:
                pin.block = offset, size
            views.append(arena.parts(window, offset, stored.sizes))
        return views

    async def _download(self, key: bytes, size: int) -> bytearray:
        copy = bytearray()
        for start in range(0, size, _CHUNK_BYTES):
            copy += await self._call(
                m.ReadObject(key, start, min(_CHUNK_BYTES, size - start), self._me.node.ref)
            )
        return copy

    def free(self, node: NodeRef, keys: Iterable[bytes]) -> None:
        self._send_soon()
        self._freed.setdefault(node, []).extend(keys)

    def follow_move(self) -> None:
        """On the trio thread. Views of the old store stay valid, since each holds its mapping."""
        self._mapping = None
        self._moves.notify()

    def copy_out_live_views(self) -> None:
        """A user stage. This process is leaving a store that lives on, and that will reuse its blocks."""
        blocks = {pin.block: window for pin in list(self._pins.values()) if pin.block and (window := pin())}
        for block, window in blocks.items():
            window.mapping.make_private(*block)

    def _new_windows(self, count: int) -> list[tuple[Any, _Pin]]:
        if self._mapping is None and arena.is_on_this_host(self._me.node.arena):
            self._mapping = arena.Mapping(self._me.node.arena)
        windows = []
        with commit:
            for number in itertools.islice(self._pin_numbers, count):
                window = self._mapping.window() if self._mapping else _RemoteWindow()
                pin = self._pins[number] = self._finalizers.watch(window, self._unpin, _Pin)
                pin.number, pin.block = number, None
                windows.append((window, pin))
        return windows

    async def _call(self, request: m.Request[R]) -> R:
        node = self._me.node
        try:
            return await self._directory.call_node(node.ref, request)
        except NodeDied:
            # A driver moves or is cut off. A worker is about to be killed, and its task to run elsewhere:
            # an error here would pass for the task's own.
            await self._moves.until(lambda: self._me.node is not node)
            raise DriverMoved from None

    def _unpin(self, pin: _Pin) -> None:
        self._send_soon()
        self._unpinned.append(self._pins.pop(pin.number).number)

    def _send_soon(self) -> None:
        if not self._unpinned and not self._freed:
            self._loop.spawn(self._send)

    async def _send(self) -> None:
        with commit:
            unpinned, freed, self._unpinned, self._freed = self._unpinned, self._freed, [], {}
        async with trio.open_nursery() as nursery:
            if unpinned:
                request = m.UnpinObjects(self._me.peer.id, tuple(unpinned))
                nursery.start_soon(self._directory.tell_node, self._me.node.ref, request)
            for node, keys in freed.items():
                nursery.start_soon(free_objects, self._directory, node, keys)
