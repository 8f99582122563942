"""Has the kernel signal or end this process at a set time, whoever holds a GIL, and even if it is stopped."""

import ctypes
import os
import signal
import time

from tinyray._process import notes

OVERDUE_SIGNAL = signal.SIGRTMIN + 7  # any that programs are unlikely to use

_STACK_LEAD_SECONDS = 0.05  # the stacks are written that long before the kill
_ABSOLUTE = 1  # TIMER_ABSTIME


class _Event(ctypes.Structure):
    """`struct sigevent`. Its `notify` of 0 asks for a signal."""

    _fields_ = (("value", ctypes.c_void_p), ("signal", ctypes.c_int), ("notify", ctypes.c_int * 15))


class KillTimer:
    def __init__(self, shared_fd: int) -> None:
        self._shared_fd = shared_fd
        self._library = ctypes.CDLL("librt.so.1", use_errno=True)
        self._stacks, self._kill = self._create(notes.STACK_SIGNAL), self._create(signal.SIGKILL)
        self._overdue = self._create(OVERDUE_SIGNAL)

    def set(self, call_id: str, deadline: float) -> None:
        """`deadline` is monotonic. The raylet finds `call_id` in the notes, and so reports no crash."""
        self._set(self._kill, 0)
        notes.set_overdue(self._shared_fd, call_id, deadline)
        self._set(self._stacks, deadline - _STACK_LEAD_SECONDS)
        self._set(self._kill, deadline)

    def signal_at(self, deadline: float) -> None:
        self._set(self._overdue, deadline)

    def clear(self) -> None:
        self._set(self._overdue, 0)
        self._set(self._kill, 0)
        self._set(self._stacks, 0)
        notes.set_overdue(self._shared_fd, "", 0)

    def _create(self, number: int) -> ctypes.c_void_p:
        timer = ctypes.c_void_p()
        event = _Event(None, number)
        if self._library.timer_create(time.CLOCK_MONOTONIC, ctypes.byref(event), ctypes.byref(timer)):
            raise OSError(code := ctypes.get_errno(), f"cannot time the call: {os.strerror(code)}")
        return timer

    def _set(self, timer: ctypes.c_void_p, when: float) -> None:
        setting = (ctypes.c_long * 4)(0, 0, int(when), int(when % 1 * 1e9))
        self._library.timer_settime(timer, _ABSOLUTE, setting, None)
