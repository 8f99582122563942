"""This process's access to its node's store.

A block stays pinned for as long as a view of it exists. Each view is cut from a *window* on the arena
(`_objects/arena.py`), and the pin is a weak reference to that window.

A write usually asks the raylet for a block. It uses a *reserve* instead (`_objects/reserves.py`) when the
raylet is slow to answer, or in a *burst* of writes.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import threading
from collections.abc import Iterable, Sequence
from time import monotonic
from typing import Any, TypeVar

import trio

from tinyray._boundary import check_may_block, commit
from tinyray._core_worker.identity import Identity
from tinyray._core_worker.threads import Finalizer, Finalizers
from tinyray._model.members import NodeRef
from tinyray._model.payloads import Stored
from tinyray._objects import arena
from tinyray._objects.allocator import whole_pages
from tinyray._objects.serialization import Pickled
from tinyray._objects.store_log import ADD, PIN, LogWriter
from tinyray._process.forks import closed_in_forks
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory, NodeDied
from tinyray._wire.locations import free_objects
from tinyray._wire.loop import Loop
from tinyray._wire.waits import Changes
from tinyray.exceptions import RaySystemError

R = TypeVar("R")

_CHUNK_BYTES = 1 << 20
_RECENT_SECONDS = 0.02
_RAYLET_PATIENCE_SECONDS = 0.03
_FIRST_RESERVE_SECONDS = 0.01
_RESERVE_RETRY_SECONDS = 1
_BURST_GAP_SECONDS = 0.01  # between two objects
_BURST_SECONDS = 0.1  # for which a burst's reserve is used
_BURST_OBJECT_BYTES = 8 << 20  # a larger object takes so long to copy that a request hardly counts
_SEND_PAUSE_SECONDS = 0.01  # so that a run of unpins and frees takes few messages

_open_stores: dict[StoreClient, None] = {}
_forking = threading.local()


class DriverMoved(Exception):
    """The store died with its node, and this driver now uses that of another."""


class _RemoteWindow:
    """For a driver with no node on its host, whose objects go to and from the store in messages."""


class _Pin(Finalizer):
    """It lasts as long as its window, which every reader and writer of the block holds."""

    __slots__ = ("block", "number")
    number: int
    block: tuple[int, int] | None  # its offset and size, once it may be read or written


class _Reserve:
    """Room that this process may fill by itself. It goes back to the store once nothing holds this object."""

    node: NodeRef
    pin = next = end = 0
    until = math.inf


class StoreClient:
    def __init__(self, me: Identity, loop: Loop, directory: Directory, finalizers: Finalizers) -> None:
        self._me = me
        self._loop = loop
        self._directory = directory
        self._finalizers = finalizers
        self._mapping: arena.Mapping | None = None
        self._log: LogWriter | None = None
        self._pins: dict[int, _Pin] = {}
        self._pin_numbers = itertools.count()
        self._unpinned: list[int] = []
        self._freed: dict[NodeRef, list[bytes]] = {}
        self._recent: dict[bytes, list[memoryview] | None] = {}  # with the views of those read twice
        self._reserve: _Reserve | None = None
        self._burst: _Reserve | None = None
        self._next_burst = 0.0  # when another may be asked for
        self._wrote_at = -math.inf
        self._is_sending = False
        self._is_renewing = False  # `_reserve`
        self._is_stalled = False  # the raylet has not answered since a write gave up on it
        self._moves = Changes()
        self._is_closed = False
        _open_stores[self] = None
        loop.defer(self._close)

    # Writing

    def write(self, stored: Stored, value: Pickled) -> Stored:
        """A user stage. Return the object with its offset."""
        size = whole_pages(arena.layout(stored.sizes)[-1])
        if not (written := self._write_to(self._burst, stored, value, size)):
            if size <= _BURST_OBJECT_BYTES and monotonic() < self._wrote_at + _BURST_GAP_SECONDS:
                self._loop.commit(lambda: self._start_burst(size))
            written = self._write_outside_burst(stored, value, size)
        self._wrote_at = monotonic()
        return written

    def _write_outside_burst(self, stored: Stored, value: Pickled, size: int) -> Stored:
        if self._reserve is None and not self._me.peer.is_driver:
            self._loop.commit(self._start_renewal)
        if self._reserve and not self._is_stalled:
            creation = self._loop.submit(self.create, stored, value)
            try:
                if creation.wait(_RAYLET_PATIENCE_SECONDS):
                    return _fill(creation.result(), stored, value)
            except BaseException:
                creation.cancel()
                raise
            creation.cancel()
            with commit:
                self._is_stalled = True
                self._start_renewal()
        written = self._is_stalled and self._write_to(self._reserve, stored, value, size)
        return written or _fill(self._loop.run(self.create, stored, value), stored, value)

    def _write_to(self, reserve: _Reserve | None, stored: Stored, value: Pickled, size: int) -> Stored | None:
        if reserve is None or monotonic() > reserve.until:
            return None
        with commit:
            is_here = reserve.node == stored.node == self._me.node.ref
            if not (is_here and reserve.next + size <= reserve.end and (mapping := self._map())):
                return None
            offset, reserve.next = reserve.next, reserve.next + size
            window: Any = mapping.window()
            window.reserve = reserve
        stored = _fill((window, offset), stored, value)
        with commit:
            is_told = self._log and self._log.append(
                (ADD, self._me.peer.id, reserve.pin, stored.replace(refs=()))
            )
        return stored if is_told else None

    async def reserve_soon(self) -> None:
        """At a worker's first task. Actors may be many, so each asks only when it first stores something."""
        await trio.sleep(_FIRST_RESERVE_SECONDS)
        with commit:
            self._start_renewal()

    def _start_renewal(self) -> None:
        if not self._is_renewing:
            self._is_renewing = True
            self._loop.spawn(self._renew_reserve)

    async def _renew_reserve(self) -> None:
        self._reserve = await self._ask_for_reserve()
        if not self._reserve:
            await trio.sleep(_RESERVE_RETRY_SECONDS)
        self._is_renewing = self._is_stalled = False

    def _start_burst(self, object_bytes: int) -> None:
        if self._log and monotonic() > self._next_burst:
            self._next_burst = math.inf
            self._loop.spawn(self._hold_burst_reserve, object_bytes)

    async def _hold_burst_reserve(self, object_bytes: int) -> None:
        until = monotonic() + _BURST_SECONDS
        with contextlib.suppress(DriverMoved):
            self._burst = await self._ask_for_reserve(object_bytes, until)
        self._next_burst = 0 if self._burst else until
        await trio.sleep(_BURST_SECONDS)
        if (burst := self._burst) and burst.until == until:
            self._burst = None

    async def _ask_for_reserve(self, object_bytes: int = 0, until: float = math.inf) -> _Reserve | None:
        with commit:
            reserve = _Reserve()
            reserve.node, reserve.until = self._me.node.ref, until
            reserve.pin = self._new_pin(reserve).number
        if not (room := await self._call(m.ReserveRoom(self._me.peer, reserve.pin, object_bytes))):
            return None
        reserve.next, reserve.end = room[0], sum(room)
        return reserve

    def make_room(self) -> None:
        """Give the store back the reserves, and the pins that are kept only for speed."""
        self._reserve = self._burst = None
        self._recent.clear()

    async def create(self, stored: Stored, value: Pickled) -> tuple[Any, int] | None:
        """A window and the offset to write at, or None if the value had to be uploaded."""
        if stored.node != self._me.node.ref:
            raise DriverMoved
        with commit:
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

    # Reading

    def open_now(self, stored: Stored) -> list[memoryview] | None:
        """A user stage that waits for nobody. None if the raylet has to be asked."""
        if views := self._recent.get(stored.key):
            return views
        if stored.offset < 0 or stored.node.id != self._me.node.ref.id or self._me.ended:
            return None
        check_may_block()
        with commit:
            ((window, pin),) = self._new_windows(1)
            record = (PIN, self._me.peer.id, pin.number, stored.offset, stored.key)
            if not (
                self._log and self._log.append(record) and window.mapping.holds(stored.offset, stored.key)
            ):
                return None
            pin.block = stored.offset, arena.layout(stored.sizes)[-1]
            return self._remember(stored.key, arena.parts(window, stored.offset, stored.sizes))

    def _remember(self, key: bytes, views: list[memoryview]) -> list[memoryview]:
        """An object that is read again and again keeps one pin, for a moment at a time."""
        if not self._recent:
            self._loop.spawn(self._forget_soon)
        self._recent[key] = views if key in self._recent else None
        return views

    async def _forget_soon(self) -> None:
        await trio.sleep(_RECENT_SECONDS)
        with commit:
            self._recent.clear()

    async def open(self, objects: Sequence[Stored]) -> list[list[memoryview]]:
        while True:
            with contextlib.suppress(DriverMoved):
                return await self._open(objects)

    async def _open(self, objects: Sequence[Stored]) -> list[list[memoryview]]:
        # The windows come first, so that a request that is given up on is still unpinned.
        with commit:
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
        with commit:
            return [self._remember(stored.key, parts) for stored, parts in zip(objects, views, strict=True)]

    async def _download(self, key: bytes, size: int) -> bytearray:
        copy = bytearray()
        for start in range(0, size, _CHUNK_BYTES):
            copy += await self._call(
                m.ReadObject(key, start, min(_CHUNK_BYTES, size - start), self._me.node.ref)
            )
        return copy

    # Letting go

    def free(self, node: NodeRef, keys: Iterable[bytes]) -> None:
        self._send_soon()
        self._freed.setdefault(node, []).extend(keys)

    def follow_move(self) -> None:
        """On the trio thread. Views of the old store stay valid, since each holds its mapping."""
        with commit:
            if self._log:
                self._log.close()
            self._mapping = self._log = None
            self.make_room()
        self._moves.notify()

    def _close(self) -> None:
        self._is_closed = True
        _open_stores.pop(self, None)
        self.follow_move()

    def _live_blocks(self) -> dict[tuple[int, int], Any]:
        return {pin.block: window for pin in list(self._pins.values()) if pin.block and (window := pin())}

    def copy_out_live_views(self) -> None:
        """A user stage. This process is leaving a store that lives on, and that will reuse its blocks."""
        self.make_room()
        if self._mapping:
            self._mapping.detach()  # a `put` may be under way, on another thread or beneath a signal handler
        for block, window in self._live_blocks().items():
            window.mapping.make_private(*block)

    def _map(self) -> arena.Mapping | None:
        place = self._me.node.arena
        if self._mapping is None and not self._is_closed and arena.is_on_this_host(place):
            self._mapping = arena.Mapping(place)
            with contextlib.suppress(OSError):  # with no descriptor to spare, it asks the raylet each time
                self._log = closed_in_forks(LogWriter(place))
        return self._mapping

    def _new_windows(self, count: int) -> list[tuple[Any, _Pin]]:
        mapping = self._map()
        windows = [mapping.window() if mapping else _RemoteWindow() for _ in range(count)]
        return [(window, self._new_pin(window)) for window in windows]

    def _new_pin(self, holder: object) -> _Pin:
        pin = self._finalizers.watch(holder, self._unpin, _Pin)
        pin.number, pin.block = next(self._pin_numbers), None
        self._pins[pin.number] = pin
        return pin

    async def _call(self, request: m.Request[R]) -> R:
        node = self._me.node
        try:
            return await self._directory.call_node(node.ref, request)
        except NodeDied:
            # A driver waits until it has moved to another node, or its session ends. A worker waits to be
            # killed, so that its task is retried: an error here would count as the task's own.
            await self._moves.until(lambda: self._me.node is not node)
            raise DriverMoved from None

    def _unpin(self, pin: _Pin) -> None:
        self._send_soon()
        self._unpinned.append(self._pins.pop(pin.number).number)

    def _send_soon(self) -> None:
        if not self._is_sending:
            self._is_sending = True
            self._loop.spawn(self._keep_sending)

    async def _keep_sending(self) -> None:
        while True:
            with commit:
                unpinned, freed, self._unpinned, self._freed = self._unpinned, self._freed, [], {}
                if not (unpinned or freed):
                    self._is_sending = False
                    return
            if unpinned:
                request = m.UnpinObjects(self._me.peer.id, tuple(unpinned))
                self._loop.spawn(self._directory.tell_node, self._me.node.ref, request)
            for node, keys in freed.items():
                self._loop.spawn(free_objects, self._directory, node, keys)
            await trio.sleep(_SEND_PAUSE_SECONDS)


def _fill(place: tuple[Any, int] | None, stored: Stored, value: Pickled) -> Stored:
    if place is None:
        return stored
    arena.write(*place, stored.key, value)
    return stored.replace(offset=place[1])


def _lock_views_for_child() -> None:
    """A forked child has its parent's views but no pins. File locks protect those blocks until it exits."""
    _forking.descriptors = []
    for store in list(_open_stores):
        if (mapping := store._mapping) and (blocks := store._live_blocks()):
            with contextlib.suppress(RaySystemError):  # the store is gone, so nobody will reuse it
                ours = [block for block, window in blocks.items() if window.mapping is mapping]
                _forking.descriptors.append(mapping.lock_blocks(ours))


def _leave_locks_to_child() -> None:
    while _forking.descriptors:
        os.close(_forking.descriptors.pop())


os.register_at_fork(
    before=_lock_views_for_child, after_in_parent=_leave_locks_to_child, after_in_child=_open_stores.clear
)
