"""Starts and ends a raylet's workers through the spawner."""

from __future__ import annotations

import contextlib
import functools
import itertools
import marshal
import os
import signal
import socket
import time
from collections.abc import Callable

import trio

from tinyray._model.claims import Claims
from tinyray._model.specs import WorkerBoot
from tinyray._process import notes, syscalls
from tinyray._process.launching import Exit
from tinyray._process.machine import check_spare_descriptors
from tinyray._process.pipes import OutputPipes
from tinyray._process.spawner import FORK, KILL, SIGNAL
from tinyray._process.tree import ProcessTree
from tinyray._wire.codec import encode
from tinyray._wire.loop import Loop
from tinyray._wire.waits import Changes

_SEND_PATIENCE_SECONDS = 5
_STACK_POLL_SECONDS = 0.05
_STACK_POLLS = 10
_SHORTAGE_PAUSE_SECONDS = 0.1


class ForkedProcess:
    def __init__(self, order: Callable[..., None], key: int, boot: WorkerBoot) -> None:
        self._order = order
        self._key = key
        self._exit: Exit | None = None
        self._changes = Changes()
        with contextlib.ExitStack() as ours, contextlib.ExitStack() as theirs:
            # The file's content tells the worker who it is, and its offset is the claim counter.
            shared = syscalls.memfd_create("tinyray-worker")
            ours.callback(os.close, shared)
            check_spare_descriptors(shared)
            os.pwrite(shared, encode(boot), 0)
            pipes = {}
            fds = [shared]
            for stream in (1, 2):
                pipes[stream], write_end = os.pipe()
                ours.callback(os.close, pipes[stream])
                theirs.callback(os.close, write_end)
                os.set_blocking(pipes[stream], False)
                fds.append(write_end)
            order((FORK, key), fds)
            self.close = ours.pop_all().close
        self.claims = Claims(functools.partial(os.lseek, shared))
        self.output = OutputPipes(pipes, shared)
        self._shared = shared
        self._forcing = trio.Lock()

    @property
    def pid(self) -> int | None:
        """None for the first moment of its life, and after it."""
        return None if self._exit else notes.read_pid(self._shared)

    async def force_stacks(self) -> str:
        """Empty if the process writes none, as when it is stopped."""
        text = ""
        async with self._forcing:
            if self.pid is None:
                return text
            notes.clear_stacks(self._shared)
            self._order((SIGNAL, self._key, int(notes.STACK_SIGNAL)), [])
            for _ in range(_STACK_POLLS):
                await trio.sleep(_STACK_POLL_SECONDS)
                earlier, text = text, text if self._exit else notes.read_stacks(self._shared)
                if text and text == earlier:
                    break
        return text

    def kill_after(self, seconds: float) -> None:
        if self._exit is None:
            self._order((KILL, self._key, time.monotonic() + seconds), [])

    def exited(self, status: Exit) -> None:
        self._exit = status
        self._changes.notify()

    async def wait(self) -> Exit:
        while self._exit is None:
            await self._changes.next()
        return self._exit


class ForkLauncher:
    def __init__(self, loop: Loop, tree: ProcessTree) -> None:
        self._loop = loop
        self._tree = tree
        self._keys = itertools.count()
        self._connection: _Connection | None = None

    def launch(self, boot: WorkerBoot) -> ForkedProcess:
        if self._connection is None or self._connection.ended:
            self._connection = _Connection(self._tree)
            self._loop.spawn(self._connection.listen)
        key = next(self._keys)
        process = self._connection.processes[key] = ForkedProcess(self._connection.order, key, boot)
        return process

    async def await_exit(self, pid: int) -> None:
        while True:
            try:
                fd = syscalls.pidfd_open(pid)
                break
            except ProcessLookupError:
                return
            except OSError:  # no descriptor is free
                await trio.sleep(_SHORTAGE_PAUSE_SECONDS)
        try:
            await trio.lowlevel.wait_readable(fd)
        finally:
            os.close(fd)


class _Connection:
    def __init__(self, tree: ProcessTree) -> None:
        self._tree = tree
        self._sock = tree.connect()
        self._sock.settimeout(_SEND_PATIENCE_SECONDS)
        self.processes: dict[int, ForkedProcess] = {}
        self.ended = False

    def order(self, message: tuple[int | float, ...], fds: list[int]) -> None:
        """Sent at once, not from a task, so that a deadline is in the spawner's hands on return."""
        try:
            socket.send_fds(self._sock, [marshal.dumps(message)], fds)
        except (ConnectionError, TimeoutError):
            self._sock.shutdown(socket.SHUT_RDWR)  # `listen` deals with it

    async def listen(self) -> None:
        with self._sock, contextlib.suppress(ConnectionError):
            while True:
                await trio.lowlevel.wait_readable(self._sock)
                if not (report := self._sock.recv(4096)):
                    break
                key, code, number, killed, when, error = marshal.loads(report)
                self.processes.pop(key).exited(Exit(code, number, killed, time.monotonic() - when, error))
        self.ended = True
        self._tree.await_sweep()
        for process in self.processes.values():
            process.exited(Exit(None, signal.SIGKILL, killed=False, error="the spawner died"))
