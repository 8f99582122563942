"""Waits for a run to end, and ends one whose thread is stuck where the scheduler cannot see it."""

from __future__ import annotations

import time
import traceback

from tinyray.testing._explore.scheduler import Scheduler, Stuck, UncontrolledError
from tinyray.testing._explore.threads import Thread
from tinyray.testing._explore.trace import place_of

BLOCKED_SECONDS = 3.0
BUSY_SECONDS = 10.0  # of CPU time

_POLL_SECONDS = 0.25
_IDLE_CPU_SECONDS = 0.003
_DEBUGGERS = ("bdb", "pdb", "pydevd", "_pydevd_bundle", "debugpy")


def await_end(scheduler: Scheduler) -> Thread | None:
    """Return the thread that is stuck, if one is."""
    step, blocked, busy, thread_cpu, process_cpu = -1, 0.0, 0.0, 0.0, time.process_time()
    while not scheduler.ended.acquire(timeout=_POLL_SECONDS):
        activity = scheduler.current
        thread = activity.thread
        if not (thread and (ident := thread.real.ident) and thread.real.is_alive()):
            continue
        frame = thread.frame
        modules = {str(f.f_globals.get("__name__")).partition(".")[0] for f, _ in traceback.walk_stack(frame)}
        earlier = step, thread_cpu, process_cpu
        step, process_cpu = scheduler.steps, time.process_time()
        thread_cpu = time.clock_gettime(time.pthread_getcpuclockid(ident))
        is_same_step = step == earlier[0]
        if not modules.isdisjoint(_DEBUGGERS):
            blocked = busy = 0
            continue
        used = thread_cpu - earlier[1] if is_same_step else process_cpu - earlier[2]
        # Many short waits add up, but a busy machine that is slow to run the thread must not.
        blocked = blocked + _POLL_SECONDS if used < _IDLE_CPU_SECONDS else max(0, blocked - _POLL_SECONDS)
        busy = busy + used if is_same_step and "importlib" not in modules else 0
        if blocked >= BLOCKED_SECONDS:
            scheduler.end(
                UncontrolledError(
                    f"explore() cannot control this: {activity.name} has been blocked for {blocked:g} s"
                    f"{place_of(frame)}, on real I/O or on a lock from outside the run"
                )
            )
        elif busy >= BUSY_SECONDS:
            scheduler.note(f"{activity.name} is still computing{place_of(frame)}")
            reason = f"{BUSY_SECONDS:g} s of computing, which takes no virtual time, with no call of tinyray"
            scheduler.end(Stuck(f"the run does not end: {reason}"))
        else:
            continue
        thread.interrupt()
        return thread
    return None
