"""A node's store: a file in memory, and one on disk for what does not fit.

Neither has a name, so no crash can leave one behind. Each process maps the two once, end to end, so a
spilled object is read like any other, and the kernel decides which of its pages stay in memory.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import os
import tempfile
import weakref
from _thread import allocate_lock, start_new_thread
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from tinyray._boundary import is_interrupt
from tinyray._model.members import ArenaRef
from tinyray._objects.allocator import whole_pages
from tinyray._objects.serialization import Pickled
from tinyray._objects.store_log import LogReader
from tinyray._process import machine, mapping, procfs, syscalls
from tinyray.exceptions import RaySystemError

_ALIGNMENT = 64
_HEADER_BYTES = 64  # the object's key, once it is whole
_MAX_SPILL_BYTES = 1 << 40
_COPY_WITHOUT_GIL_BYTES = 1 << 20
_COPY_STEP_BYTES = 4 << 20

_unmappers: list[weakref.ref[Mapping]] = []


def layout(sizes: Sequence[int]) -> list[int]:
    """Where each part of an object starts in its block. The last number is the block's size."""
    starts = [_HEADER_BYTES]
    for size in sizes:
        starts.append(starts[-1] - size // -_ALIGNMENT * _ALIGNMENT)
    return starts


def placed_parts(value: Pickled) -> Iterator[tuple[int, bytes | memoryview]]:
    """Each piece of a value, with its offset in the block."""
    chunk_starts = [*itertools.accumulate(map(len, value.chunks), initial=_HEADER_BYTES)][:-1]
    buffer_starts = layout(value.sizes)[1:-1]
    return zip(chunk_starts + buffer_starts, [*value.chunks, *value.buffers], strict=True)


class Arena:
    """The raylet's side. An offset past the memory's size lies in the spill file."""

    def __init__(self, node_id: str, size: int, spill_directory: str | None = None) -> None:
        name = f"tinyray-store-{node_id}"
        self._size = whole_pages(size)
        self._spill = tempfile.TemporaryFile(dir=spill_directory) if spill_directory else None  # noqa: SIM115
        self._fd = syscalls.memfd_create(name)
        os.ftruncate(self._fd, self._size)
        spill = _describe_spill_file(self._spill.fileno()) if self._spill else None
        self.log = LogReader()
        self.ref = ArenaRef(os.getpid(), self._fd, name, self._size, spill, self.log.fd)

    def read(self, offset: int, length: int) -> bytes:
        fd, offset = self._locate(offset)
        return os.pread(fd, length, offset)

    def write(self, offset: int, data: bytes) -> None:
        fd, offset = self._locate(offset)
        os.pwrite(fd, data, offset)

    def reserve(self, offset: int, size: int) -> None:
        """Claim a block's room on disk now. A full disk would meet the writer with SIGBUS."""
        mapping.claim_room(*self._locate(offset), whole_pages(size))

    def release(self, offset: int, size: int) -> None:
        """Room on disk goes back at once. Memory is kept, since used pages take a copy far quicker."""
        if offset >= self._size:
            mapping.give_room_back(*self._locate(offset), whole_pages(size))

    def wipe_header(self, offset: int) -> None:
        with contextlib.suppress(OSError):  # a block on a full disk, which was never written
            self.write(offset, bytes(_HEADER_BYTES))

    def is_read_by_a_fork(self, offset: int, size: int) -> bool:
        return self._fd >= 0 and mapping.is_range_locked(self._fd, offset, size)

    def close(self) -> None:
        self.log.close()
        os.close(self._fd)
        self._fd = -1
        if self._spill:
            self._spill.close()

    def _locate(self, offset: int) -> tuple[int, int]:
        if self._spill and offset >= self._size:
            return self._spill.fileno(), offset - self._size
        return self._fd, offset


def _describe_spill_file(fd: int) -> ArenaRef:
    disk = os.fstatvfs(fd)
    limit = min(_MAX_SPILL_BYTES, machine.largest_mapped_file_bytes())
    size = whole_pages(min(disk.f_blocks * disk.f_frsize or limit, limit))
    return ArenaRef(os.getpid(), fd, procfs.file_name(fd), size)


def is_on_this_host(arena: ArenaRef) -> bool:
    """Whether this process can map it. If so, its raylet also knows this process by the same pid."""
    try:
        return arena.name in procfs.file_name(arena.fd, arena.pid)
    except OSError:
        return False


class Mapping:
    """A client's side. It stays mapped for as long as any window on it exists."""

    def __init__(self, arena: ArenaRef) -> None:
        size = arena.size + (arena.spill.size if arena.spill else 0)
        self._base = mapping.reserve_addresses(size)
        # `next` takes the weak reference for its default. So the callback is all C, and swallows no signal.
        unmap = functools.partial(next, map(mapping.unmap, [self._base], [size]))
        _unmappers[:] = [*(other for other in _unmappers if other()), weakref.ref(self, unmap)]
        self._arena = arena
        self._window_type = ctypes.c_char * size
        self._map_files(shared=True)

    def _map_files(self, *, shared: bool) -> None:
        arena = self._arena
        for file, start in ((arena, 0), (arena.spill, arena.size)):
            if file:
                with open(_open(file), "rb", buffering=0) as opened:
                    mapping.map_file(opened.fileno(), self._base + start, file.size, shared=shared)

    def detach(self) -> None:
        """From now on, what this process writes reaches no other. Call it before `make_private`."""
        with contextlib.suppress(RaySystemError, OSError):  # the store is gone, or overcommit is strict
            self._map_files(shared=False)

    def window(self) -> ctypes.Array[ctypes.c_char]:
        """An object that every view cut from it keeps alive, so that a weak reference to it tracks them."""
        window = self._window_type.from_address(self._base)
        window.mapping = self  # type: ignore[attr-defined]
        return window

    def holds(self, offset: int, key: bytes) -> bool:
        return ctypes.string_at(self._base + offset, _HEADER_BYTES) == key.ljust(_HEADER_BYTES)

    def lock_blocks(self, blocks: Iterable[tuple[int, int]]) -> int:
        """The raylet reuses none of them while the descriptor is open in any process."""
        fd = _open(self._arena)
        for offset, size in blocks:
            mapping.lock_range(fd, offset, whole_pages(size))
        return fd

    def make_private(self, offset: int, size: int) -> None:
        """Swap a block for a copy at the same address, so that views of it outlast their pin."""
        mapping.make_private(self._base + offset, whole_pages(size))


def write(window: ctypes.Array[ctypes.c_char], offset: int, key: bytes, value: Pickled) -> None:
    """Every writer holds `window`, so its block is not reused while anything can write to it."""
    memory = memoryview(window).cast("B")
    for start, part in placed_parts(value):
        start += offset
        if len(part) >= _COPY_WITHOUT_GIL_BYTES and isinstance(part, memoryview) and not part.readonly:
            _copy(part, memory[start : start + len(part)])
        else:
            memory[start : start + len(part)] = part
    memory[offset : offset + _HEADER_BYTES] = key.ljust(_HEADER_BYTES)


def parts(
    window: ctypes.Array[ctypes.c_char] | bytearray, offset: int, sizes: Sequence[int]
) -> list[memoryview]:
    """Read-only views of an object's pickle and of its buffers."""
    block = memoryview(window).cast("B").toreadonly()[offset:]
    return [block[start : start + size] for start, size in zip(layout(sizes), sizes, strict=False)]


def _copy(source: memoryview, target: memoryview) -> None:
    """Without the GIL, and with a second thread if it is large: one core cannot fill the memory bus."""
    starts = iter(range(0, len(source), _COPY_STEP_BYTES))

    def copy_steps() -> None:  # it holds both views, since the helper can outlive an interrupt
        for start in starts:
            to, from_ = (ctypes.byref(ctypes.c_char.from_buffer(view, start)) for view in (target, source))
            ctypes.memmove(to, from_, min(_COPY_STEP_BYTES, len(source) - start))

    def help_out() -> None:
        try:
            copy_steps()
        finally:
            helping.release()

    helping = allocate_lock()  # not a Thread, whose start and end an interrupt can damage
    if len(source) >= 4 * _COPY_STEP_BYTES:
        helping.acquire()
        try:
            start_new_thread(help_out, ())
        except RuntimeError as error:  # no thread can be started
            if is_interrupt(error):
                raise
            helping.release()
    try:
        copy_steps()
    finally:
        deque(starts, maxlen=0)  # after an interrupt the helper stops too, and lets go of the block
    helping.acquire()


def _open(arena: ArenaRef) -> int:
    try:
        fd = procfs.reopen(arena.fd, os.O_RDWR, arena.pid)
    except OSError as error:
        raise RaySystemError(f"cannot open the node's object store: {error}") from None
    if arena.name not in procfs.file_name(fd):
        os.close(fd)
        raise RaySystemError("the node's object store is gone")
    return fd
