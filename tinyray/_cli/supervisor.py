"""Runs a submitted command under a detached actor, and keeps its state and output in the key-value table.

So the command ends as any worker's child does, and what is known of it outlives the actor and the head.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import subprocess
import threading
import time
from typing import NamedTuple

import tinyray
from tinyray._api import kv, worker
from tinyray._node.driver import SUBMISSION_VARIABLE
from tinyray._node.registry import ADDRESS_VARIABLE
from tinyray._process import descriptors, syscalls
from tinyray.exceptions import RayError

NAMESPACE = "tinyray/jobs"  # of the actors, and in the key-value table
STATE_PREFIX = "state/"
PAGE_BYTES = 64 << 10

_KEPT_PAGES = 64
_SAVE_SECONDS = 0.1


class Submission(NamedTuple):
    command: list[str]
    started: float
    status: str = "RUNNING"  # or SUCCEEDED, FAILED or STOPPED
    reason: str = ""

    def encode(self) -> bytes:
        return json.dumps(self._asdict()).encode()

    @classmethod
    def decode(cls, data: bytes) -> Submission:
        return cls(**{name: value for name, value in json.loads(data).items() if name in cls._fields})


def pages_prefix(job_id: str) -> str:
    return f"output/{job_id}/"


class Supervisor:
    def __init__(self, job_id: str, command: list[str]) -> None:
        self._id = job_id
        self._state = Submission(command, time.time())
        self._process: subprocess.Popen[bytes] | None = None
        self._is_stopped = False
        self._page = b""
        self._page_number = 0
        self._core = worker.require()
        self._save_state()
        variables = {ADDRESS_VARIABLE: self._core.directory.gcs_address, SUBMISSION_VARIABLE: job_id}
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={"PYTHONUNBUFFERED": "1", **os.environ, **variables},
                process_group=0,
            )
        except OSError as error:
            self._state = self._state._replace(status="FAILED", reason=_why_not_started(command, error))
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def ping(self) -> None: ...

    def __ray_shutdown__(self) -> None:
        if self._process and self._state.status == "RUNNING":
            self._is_stopped = True
            for number in (signal.SIGTERM, signal.SIGKILL):
                with contextlib.suppress(ProcessLookupError):  # it is unreaped, so its group's id is safe
                    os.killpg(self._process.pid, number)
                self._thread.join(self._core.me.settings.kill_timeout / 2)

    def _follow(self) -> None:
        if self._process:
            self._relay_output(self._process)
            exit_ = os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOWAIT)
            assert exit_ is not None
            how = "exit code" if exit_.si_code == os.CLD_EXITED else "signal"
            status = "STOPPED" if self._is_stopped else "FAILED" if exit_.si_status else "SUCCEEDED"
            self._state = self._state._replace(status=status, reason=f"{how} {exit_.si_status}")
        self._save_state()
        if not self._is_stopped:
            with contextlib.suppress(ValueError):  # it is being killed already
                tinyray.kill(tinyray.get_actor(self._id, NAMESPACE))

    def _relay_output(self, process: subprocess.Popen[bytes]) -> None:
        """Until the process exits, though a child of it may keep the pipe open."""
        assert process.stdout is not None
        pipe, pidfd = process.stdout.fileno(), syscalls.pidfd_open(process.pid)
        os.set_blocking(pipe, False)
        while True:
            has_exited = bool(select.select([pidfd], [], [], 0)[0])
            try:
                data, is_empty = descriptors.read_whole_pipe(pipe), False
            except BlockingIOError:
                data, is_empty = b"", True
            self._append(data)
            if has_exited:
                return
            if len(data) < PAGE_BYTES // 4:  # let a trickle gather, so that it is not saved line by line
                select.select([pidfd, pipe] if is_empty else [pidfd], [], [], _SAVE_SECONDS)

    def _append(self, data: bytes) -> None:
        while data:
            room = PAGE_BYTES - len(self._page)
            self._page, data = self._page + data[:room], data[room:]
            _put(f"{pages_prefix(self._id)}{self._page_number}", self._page)
            if len(self._page) == PAGE_BYTES:
                self._page, self._page_number = b"", self._page_number + 1
                with contextlib.suppress(RayError):
                    oldest = f"{pages_prefix(self._id)}{self._page_number - _KEPT_PAGES}"
                    kv._internal_kv_del(oldest, namespace=NAMESPACE)

    def _save_state(self) -> None:
        _put(STATE_PREFIX + self._id, self._state.encode())


def _why_not_started(command: list[str], error: OSError) -> str:
    advice = ""
    if " " in command[0]:
        advice = "; there is no shell, so leave out the quotes, or write sh -c before them"
    elif command[0].endswith(".py"):
        advice = "; write python before the script"
    return f"it could not start: {error}{advice}"


def _put(key: str, value: bytes) -> None:
    """It waits out a storage outage. If the head stays away, the raylet ends this worker."""
    while True:
        try:
            kv._internal_kv_put(key, value, namespace=NAMESPACE)
            return
        except RayError:
            time.sleep(1)
