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
from tinyray._process.machine import check_spare_descriptors
from tinyray._process.spawner import FORK, SIGNAL, TEMPLATE
from tinyray._process.tree import ProcessTree
from tinyray._raylet.child import Child
from tinyray._raylet.launching import Exit
from tinyray._raylet.pipes import OutputPipes
from tinyray._raylet.templates import Templates
from tinyray._wire.codec import encode
from tinyray._wire.loop import Loop

_SEND_PATIENCE_SECONDS = 5
_STACK_POLL_SECONDS = 0.05
_STACK_POLLS = 10
_SHORTAGE_PAUSE_SECONDS = 0.1


class ForkedProcess(Child):
    def __init__(self, order: Callable[..., None], key: int, boot: WorkerBoot, template: int | None) -> None:
        super().__init__(order, key)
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
            order((FORK, key, template), fds)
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
            self._order((SIGNAL, self.key, int(notes.STACK_SIGNAL)), [])
            for _ in range(_STACK_POLLS):
                await trio.sleep(_STACK_POLL_SECONDS)
                earlier, text = text, text if self._exit else notes.read_stacks(self._shared)
                if text and text == earlier:
                    break
        return text


class ForkLauncher:
    def __init__(self, loop: Loop, tree: ProcessTree) -> None:
        self._loop = loop
        self._tree = tree
        self._connection: _Connection | None = None

    def launch(self, boot: WorkerBoot) -> ForkedProcess:
        if self._connection is None or self._connection.ended:
            self._connection = _Connection(self._loop, self._tree)
            self._loop.spawn(self._connection.listen)
        connection = self._connection
        template, key = connection.templates.key_for(boot), next(connection.keys)
        process = connection.processes[key] = ForkedProcess(connection.order, key, boot, template)
        connection.templates.in_use_until(template, process.wait)
        return process

    async def end_job(self, job_id: str) -> None:
        if self._connection:
            await self._connection.templates.end(job_id)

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
    def __init__(self, loop: Loop, tree: ProcessTree) -> None:
        self._tree = tree
        self._sock = tree.connect()
        self._sock.settimeout(_SEND_PATIENCE_SECONDS)
        self.keys = itertools.count()
        self.processes: dict[int, Child] = {}
        self.templates = Templates(loop, self._start_template)
        self.ended = False

    def _start_template(self, boot: WorkerBoot) -> Child:
        key = next(self.keys)
        with open(syscalls.memfd_create("tinyray-template"), "wb", buffering=0) as file:
            file.write(encode(boot))
            self.order((TEMPLATE, key), [file.fileno()])
        child = self.processes[key] = Child(self.order, key)
        return child

    def order(self, message: tuple[int | float | None, ...], fds: list[int]) -> None:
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
