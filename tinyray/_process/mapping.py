"""Mapping files at chosen addresses.

The mmap module would keep a descriptor for as long as any array lives, and cannot remap in place.
"""

import ctypes
import fcntl
import mmap
import os
import struct

_MREMAP_TO_FIXED_ADDRESS = 1 | 2  # MREMAP_MAYMOVE | MREMAP_FIXED
_PUNCH_HOLE = 1 | 2  # FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE
_GET_LOCK, _SET_LOCK = 36, 37  # F_OFD_GETLK, F_OFD_SETLK
_LOCK = struct.Struct("hhqqi")
_PROT_NONE = 0
_MAP_FIXED = 0x10
_MAP_NORESERVE = 0x4000
_PRIVATE = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
_READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE

_libc = ctypes.CDLL(None, use_errno=True)
_pointer, _size, _int = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_libc.mmap.argtypes = [_pointer, _size, _int, _int, _int, ctypes.c_long]
_libc.mremap.argtypes = [_pointer, _size, _size, _int, _pointer]
_libc.fallocate.argtypes = [_int, _int, ctypes.c_long, ctypes.c_long]
_libc.munmap.argtypes = [_pointer, _size]
_libc.mmap.restype = _libc.mremap.restype = ctypes.c_ssize_t

unmap = _libc.munmap  # a C callable, so that it can be a finalizer


def reserve_addresses(size: int) -> int:
    return _checked(_libc.mmap(None, size, _PROT_NONE, _PRIVATE, -1, 0))


def map_file(fd: int, address: int, size: int, *, shared: bool) -> None:
    if shared:
        _checked(_libc.mmap(address, size, _READ_WRITE, mmap.MAP_SHARED | _MAP_FIXED, fd, 0))
    else:  # elsewhere first, since a fixed mapping that fails may leave a hole
        private = _checked(_libc.mmap(None, size, _READ_WRITE, mmap.MAP_PRIVATE | _MAP_NORESERVE, fd, 0))
        _checked(_libc.mremap(private, size, size, _MREMAP_TO_FIXED_ADDRESS, address))


def make_private(address: int, size: int) -> None:
    """Swap whole pages for a copy of them, in one step."""
    copy = _checked(_libc.mmap(None, size, _READ_WRITE, _PRIVATE, -1, 0))
    ctypes.memmove(copy, address, size)
    _checked(_libc.mremap(copy, size, size, _MREMAP_TO_FIXED_ADDRESS, address))


def claim_room(fd: int, offset: int, size: int) -> None:
    os.posix_fallocate(fd, offset, size)


def give_room_back(fd: int, offset: int, size: int) -> None:
    """Where the file system can."""
    _libc.fallocate(fd, _PUNCH_HOLE, offset, size)


def lock_range(fd: int, offset: int, size: int) -> None:
    """A shared lock. It lasts until every copy of the descriptor is closed, those in forked children too."""
    fcntl.fcntl(fd, _SET_LOCK, _LOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, offset, size, 0))


def is_range_locked(fd: int, offset: int, size: int) -> bool:
    answer = fcntl.fcntl(fd, _GET_LOCK, _LOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, offset, size, 0))
    return bool(_LOCK.unpack(answer)[0] != fcntl.F_UNLCK)


def _checked(address: int) -> int:
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return address
