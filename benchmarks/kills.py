"""Workloads that end actors. A process is gone when the kernel says that it has exited."""

import atexit
import contextlib
import ctypes
import math
import os
import select
import signal
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tinyray
from benchmarks.measure import EXIT_LIMIT_S, check, rate, wait_until

HANG_S = 120


@tinyray.remote
class Victim:
    def pid(self) -> int:
        return os.getpid()

    def echo(self, number: int) -> int:
        return number

    def hold_gil(self, marker: str) -> None:
        libc = ctypes.PyDLL(None)  # unlike CDLL, it keeps the GIL during each call
        libc.mkdir(os.fsencode(marker), 0o700)
        for _ in range(HANG_S):  # a signal cuts one sleep short
            libc.sleep(1)

    def hang_at_exit(self) -> None:
        atexit.register(time.sleep, HANG_S)


def _stop(victim: Any, pid: int) -> None:
    os.kill(pid, signal.SIGSTOP)
    status = Path(f"/proc/{pid}/status")
    wait_until(lambda: "\nState:\tT" in status.read_text(), "the actor to stop")


def _hold_gil(victim: Any, pid: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        marker = Path(folder, "held")
        victim.hold_gil.remote(str(marker))
        wait_until(marker.exists, "the actor to take the GIL")


def _hang_at_exit(victim: Any, pid: int) -> None:
    tinyray.get(victim.hang_at_exit.remote())


def _ms_until_gone(prepare: Callable[[Any, int], object], end: Callable[[Any], object]) -> float:
    import runpy

    # By its path, since on Ray the name `tinyray` is taken.
    syscalls = runpy.run_path(str(Path(__file__).parent.parent / "tinyray/_process/syscalls.py"))
    victim: Any = Victim.remote()
    pid = tinyray.get(victim.pid.remote())
    pidfd = syscalls["pidfd_open"](pid)
    try:
        exited = select.poll()
        exited.register(pidfd, select.POLLIN)
        prepare(victim, pid)
        check(exited.poll(0), [])
        start = time.perf_counter()
        end(victim)
        return 1000 * (time.perf_counter() - start) if exited.poll(1000 * EXIT_LIMIT_S) else math.inf
    finally:
        with contextlib.suppress(ProcessLookupError):
            syscalls["pidfd_send_signal"](pidfd, signal.SIGKILL)
        os.close(pidfd)


def _kills(prepare: Callable[[Any, int], object], seconds: float) -> list[float]:
    end = time.monotonic() + seconds
    samples = [_ms_until_gone(prepare, tinyray.kill)]
    while time.monotonic() < end:
        samples.append(_ms_until_gone(prepare, tinyray.kill))
    return samples


def actor_churn(seconds: float) -> list[float]:
    def step() -> None:
        victim: Any = Victim.remote()
        check(tinyray.get(victim.echo.remote(7)), 7)
        tinyray.kill(victim)

    return rate(step, seconds)


def kill_idle(seconds: float) -> list[float]:
    return _kills(lambda victim, pid: None, seconds)


def kill_stopped(seconds: float) -> list[float]:
    return _kills(_stop, seconds)


def kill_gil(seconds: float) -> list[float]:
    return _kills(_hold_gil, seconds)


def kill_hook(seconds: float) -> list[float]:
    return _kills(_hang_at_exit, seconds)


def terminate_hook(seconds: float) -> list[float]:
    return [_ms_until_gone(_hang_at_exit, lambda victim: victim.__ray_terminate__.remote())]
