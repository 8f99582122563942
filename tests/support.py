"""What the black-box tests share. Workers import this module, so it must not import pytest."""

import contextlib
import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import tinyray

ROOT = Path(__file__).resolve().parent.parent
PATIENCE = 15  # Seconds allowed for anything that ought to happen promptly.
NEVER = 300  # Seconds that no test waits out.
LARGE = 1 << 20  # Bytes; well past the inline limit.
RESULT_PREFIX = "the driver returned "


class UserError(Exception):
    """An error that only a test's own code raises."""


def wait_until(condition, timeout=PATIENCE):
    """Poll until `condition()` is true, and return what it gave."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"{condition} was still false after {timeout} s")
        time.sleep(0.005)
    return value


def fetch(refs):
    """`get`, but a ref that never settles fails the test quickly."""
    return tinyray.get(refs, timeout=PATIENCE)


def error_of(ref):
    """The error that `ref` settles with."""
    assert tinyray.wait([ref], timeout=PATIENCE)[0], "the ref never settled"
    try:
        value = fetch(ref)
    except tinyray.exceptions.RayError as error:
        return error
    raise AssertionError(f"expected an error, got {value!r}")


def is_pending(ref):
    """Whether `ref` stays unsettled for long enough that a free worker would have settled it."""
    return not tinyray.wait([ref], timeout=0.2)[0]


def free(resource):
    return tinyray.available_resources().get(resource, 0)


def pinned_to(node_id, soft=False):
    from tinyray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=soft)}


def within(group, index=-1, capture=None):
    from tinyray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

    return {"scheduling_strategy": PlacementGroupSchedulingStrategy(group, index, capture)}


class Board:
    """Named, append-only lists that every process can see without going through tinyray."""

    def __init__(self, folder):
        self._folder = Path(folder)

    def post(self, name, value=None):
        """Append `value`, by default this process's id."""
        with open(self._folder / name, "a") as file:
            file.write(json.dumps(os.getpid() if value is None else value) + "\n")

    def read(self, name):
        try:
            return [json.loads(line) for line in (self._folder / name).read_text().split("\n")[:-1]]
        except FileNotFoundError:
            return []

    def count(self, name):
        return len(self.read(name))

    def wait(self, name, count=1):
        """Wait for the `count`th value under `name`, and return it."""
        try:
            wait_until(lambda: self.count(name) >= count)
        except AssertionError:
            raise AssertionError(f"wanted {count} of {name!r}, got {self.read(name)}") from None
        return self.read(name)[count - 1]

    def pause(self, name):
        """Post under `name`, then block until `resume(name)` or the end of the test."""
        self.post(name)
        wait_until(lambda: self.is_resumed(name), NEVER)

    def resume(self, name):
        self.post(f"{name}.resumed")

    def is_resumed(self, name):
        return bool(self.count(f"{name}.resumed") or self.count(".closed"))

    def hang(self, name):
        """Post under `name`, then block in one system call."""
        self.post(name)
        time.sleep(NEVER)

    def clear(self):
        for path in self._folder.iterdir():
            path.unlink()

    def close(self):
        self.post(".closed")


@tinyray.remote
def run(function, *args, **kwargs):
    """A task that does whatever it is given."""
    return function(*args, **kwargs)


@tinyray.remote
def echo(value=None):
    return value


@tinyray.remote
def fail(message="boom"):
    raise UserError(message)


@tinyray.remote
class Puppet:
    """An actor that does whatever it is given: in its constructor, in a call, and in its exit hook."""

    def __init__(self, on_start=None, on_exit=None):
        self.on_exit = on_exit
        self.items = []
        if on_start:
            on_start()

    def __ray_shutdown__(self):
        if self.on_exit:
            self.on_exit()

    def pid(self):
        return os.getpid()

    def run(self, function, *args):
        return function(*args)

    def keep(self, item):
        self.items.append(item)
        return len(self.items)

    def keep_result(self, function):
        self.items.append(function())
        return self.items[-1]

    def kept(self):
        return self.items

    def forget(self):
        self.items.clear()


def _stat(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return []


def state_of(pid):
    """The kernel's letter for the process's state, or None once it has been reaped."""
    return stat[0] if (stat := _stat(pid)) else None


def parent_of(pid):
    return int(stat[1]) if (stat := _stat(pid)) else None


def is_reaped(pid):
    return state_of(pid) is None


def is_running(pid):
    return state_of(pid) not in (None, "Z", "X")


def wait_ended(*pids):
    for pid in pids:
        wait_until(lambda pid=pid: not is_running(pid))


def descendants(root=None):
    """The ids of all processes under `root` (by default this one), zombies included."""
    children = {}
    for name in os.listdir("/proc"):
        if name.isdigit():
            children.setdefault(parent_of(name), []).append(int(name))
    found = list(children.get(root or os.getpid(), []))
    for pid in found:
        found += children.pop(pid, [])
    return set(found)


def freeze(pid):
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: state_of(pid) == "T")


@contextlib.contextmanager
def _libc_holding_the_gil():
    # A signal would cut the C call short.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        yield ctypes.PyDLL(None)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def hold_gil(seconds=NEVER):
    with _libc_holding_the_gil() as libc:
        libc.usleep(int(seconds * 1e6))


def ends_while_gil_is_held(pidfd):
    """Keep every other thread of this process from running until the process behind `pidfd` ends."""

    class PollFd(ctypes.Structure):
        _fields_ = (("fd", ctypes.c_int), ("events", ctypes.c_short), ("revents", ctypes.c_short))

    with _libc_holding_the_gil() as libc:
        return libc.poll(ctypes.byref(PollFd(pidfd, select.POLLIN, 0)), 1, PATIENCE * 1000) == 1


class Program:
    """A Python process in a session of its own, as a shell would start it."""

    def __init__(self, folder, arguments, stdin="", env=None, cwd=None):
        self._folder = folder
        (folder / "stdin").write_text(stdin)
        # Files, not pipes: a leaked child that held a pipe open would hang the reader.
        with (
            open(folder / "stdin") as source,
            open(folder / "stdout", "w") as stdout,
            open(folder / "stderr", "w") as stderr,
        ):
            self._process = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                stdin=source,
                stdout=stdout,
                stderr=stderr,
                cwd=cwd or folder,
                env={**os.environ, "PYTHONPATH": str(ROOT), **(env or {})},
                start_new_session=True,
            )
        self.pid = self._process.pid

    @property
    def stdout(self):
        return (self._folder / "stdout").read_text(errors="replace")

    @property
    def stderr(self):
        return (self._folder / "stderr").read_text(errors="replace")

    def press_ctrl_c(self):
        os.killpg(self.pid, signal.SIGINT)

    def wait(self):
        return self._process.wait(2 * PATIENCE)

    def succeed(self):
        """Wait for a clean exit."""
        assert self.wait() == 0, self.stderr
        return self

    def result(self):
        """What the function given to the `driver` fixture returned, through JSON."""
        (line,) = (line for line in self.succeed().stdout.splitlines() if line.startswith(RESULT_PREFIX))
        return json.JSONDecoder().raw_decode(line.removeprefix(RESULT_PREFIX))[0]

    def kill(self):
        self._process.kill()
        self._process.wait()
