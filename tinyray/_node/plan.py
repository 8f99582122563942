"""What a node process is to run, and how one is started. It needs no trio, so commands start quickly."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, NoReturn

from tinyray._model.resources import Amounts
from tinyray._node.logs import open_log
from tinyray._process import descriptors, syscalls

DEFAULT_PORT = 6379
NODE_MODULE = "tinyray._node.main"

_START_SECONDS = 90


class NodePlan(NamedTuple):
    """It travels in an anonymous file, so that no password in it shows in a process's title."""

    resources: Amounts
    store_bytes: int
    labels: dict[str, str] | None = None
    spill_directory: str | None = None
    memory_limit: float | None = None
    ip: str | None = None
    address: str | None = None  # of the head to join; None to be the head
    port: int = DEFAULT_PORT
    settings: dict[str, float] | None = None
    storage: str = "memory"
    storage_namespace: str | None = None
    autoscale: str | None = None  # the text of the TOML file
    log: str | None = None  # the file that its standard error is


class Started(NamedTuple):
    address: str
    node_id: str
    log: Path
    pid: int


class StartFailed(Exception): ...


def become_node(plan: NodePlan) -> NoReturn:
    with _command(plan) as (command, fd):
        os.set_inheritable(fd, True)
        os.execv(sys.executable, command)


def start_node(plan: NodePlan, tag: str = "") -> Started:
    """Start a node that outlives this process, and return when it has joined. `tag` ends its title."""
    reader, writer = os.pipe()
    with open(reader) as report:
        with (
            open(writer, "w"),
            open_log() as output,
            _command(plan._replace(log=output.name)) as (command, fd),
        ):
            log = Path(output.name)
            process = subprocess.Popen(
                [*command, str(writer), tag],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=(fd, writer),
                start_new_session=True,
            )
        try:
            if not descriptors.wait_readable(reader, _START_SECONDS):
                raise StartFailed(f"the node did not start within {_START_SECONDS} s: see {log}")
            outcome = json.loads(report.readline() or json.dumps(f"the node exited at once: see {log}"))
            if isinstance(outcome, str):
                raise StartFailed(outcome)
        except BaseException:
            process.kill()
            process.wait()
            raise
    process.returncode = 0  # it is meant to outlive us, so Popen need not warn of that
    return Started(outcome["address"], outcome["node_id"], log, process.pid)


@contextlib.contextmanager
def _command(plan: NodePlan) -> Iterator[tuple[list[str], int]]:
    # The directory stays off `sys.path`, where its files could hide modules, unless tinyray is found there.
    flags = [] if Path(__file__).resolve().parents[2] == Path.cwd() else ["-P"]
    with open(syscalls.memfd_create("tinyray-plan"), "w") as file:
        json.dump(plan._asdict(), file)
        file.seek(0)
        yield [sys.executable, *flags, "-m", NODE_MODULE, str(file.fileno())], file.fileno()
