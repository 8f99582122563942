"""A number that a thread hands down to every thread that it starts, of which Python keeps no record.

It is the thread's timer slack. Linux copies that to a new thread, and a few microseconds more do no harm.
"""

import ctypes

MAX_MARK = 50_000
_USUAL_SLACK_NANOSECONDS = 50_000
_PR_SET_TIMERSLACK, _PR_GET_TIMERSLACK = 29, 30

_prctl = ctypes.PyDLL(None).prctl
_prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]


def set_mark(mark: int) -> None:
    """From 1 to `MAX_MARK`."""
    _prctl(_PR_SET_TIMERSLACK, _USUAL_SLACK_NANOSECONDS + mark, 0, 0, 0)


def get_mark() -> int:
    return int(_prctl(_PR_GET_TIMERSLACK, 0, 0, 0, 0)) - _USUAL_SLACK_NANOSECONDS
