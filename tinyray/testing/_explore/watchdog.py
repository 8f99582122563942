"""Waits for a run to end, and ends one whose thread is stuck where the scheduler cannot see it."""

from __future__ import annotations

import ctypes
import sys
import time
import traceback

from tinyray.testing._explore.scheduler import RunOver, Scheduler, Stuck, Thread, UncontrolledError
from tinyray.testing._explore.trace import place_of

BLOCKED_SECONDS = 3.0
BUSY_SECONDS = 10.0  # of CPU time

_LOOK_SECONDS = 0.25
_IDLE_CPU_SECONDS = 0.0005
_DEBUGGERS = ("bdb", "pdb", "pydevd", "_pydevd_bundle", "debugpy")


def await_end(scheduler: Scheduler) -> Thread | None:
    """Gives the thread that is stuck, if one is."""
    step, blocked, first_cpu, last_cpu = -1, 0.0, 0.0, 0.0
    while not scheduler.ended.acquire(timeout=_LOOK_SECONDS):
        activity = scheduler.current
        if not (
            activity.thread and (ident := activity.thread.real.ident) and activity.thread.real.is_alive()
        ):
            continue
        frame, cpu = sys._current_frames().get(ident), time.clock_gettime(time.pthread_getcpuclockid(ident))
        modules = {str(f.f_globals.get("__name__")).partition(".")[0] for f, _ in traceback.walk_stack(frame)}
        if step != scheduler.steps or not modules.isdisjoint(_DEBUGGERS):
            step, blocked, first_cpu = scheduler.steps, 0, cpu
        else:
            blocked = blocked + _LOOK_SECONDS if cpu - last_cpu < _IDLE_CPU_SECONDS else 0
        last_cpu, place = cpu, place_of(frame)
        if blocked >= BLOCKED_SECONDS:
            scheduler.end(
                UncontrolledError(
                    f"explore() cannot control this: {activity.name} has been blocked"
                    f" for {BLOCKED_SECONDS:g} s{place}, on real I/O or on a lock from outside the run"
                )
            )
        elif cpu - first_cpu >= BUSY_SECONDS:
            scheduler.note(f"{activity.name} is still computing{place}")
            scheduler.end(
                Stuck(f"the run does not end: {BUSY_SECONDS:g} s have passed with no call of tinyray")
            )
        else:
            continue
        interrupt(activity.thread)
        return activity.thread
    return None


def interrupt(thread: Thread) -> None:
    """It unwinds as soon as it runs Python code."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(
        ctypes.c_ulong(thread.real.ident or 0), ctypes.py_object(RunOver)
    )
