"""Carries what a worker prints to the node's logs and to its driver, and into the report of its crash."""

from __future__ import annotations

import math
import signal
import textwrap

import trio

from tinyray._model.lines import MarkedLines
from tinyray._process.notes import FATAL_SIGNALS
from tinyray._raylet.launching import Exit
from tinyray._raylet.logs import WorkerLogs
from tinyray._raylet.pipes import OutputPipes
from tinyray._raylet.streams import Piece, Stream
from tinyray._raylet.workers import Worker
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory, PeerDied

_NAMES = {1: "stdout", 2: "stderr"}


class WorkerOutput:
    """A driver that reads slowly slows the worker down: the pipes are the only buffer."""

    def __init__(self, worker: Worker, directory: Directory, logs: WorkerLogs) -> None:
        self._worker = worker
        self._directory = directory
        self._logs = logs
        self._pipes: OutputPipes | None = getattr(worker.process, "output", None)  # a thread has none
        self._streams = {number: Stream() for number in _NAMES}
        self._unsent: dict[int, list[Piece]] = {number: [] for number in _NAMES}
        self._waits: dict[int, trio.CancelScope] = {}
        self._lines = MarkedLines()
        self._sequence = 0
        self._is_wanted = worker.job.log_to_driver
        self._has_exited = False

    def start(self, nursery: trio.Nursery) -> None:
        """Its tasks end soon after `finish`, unless the driver does not read."""
        for number in _NAMES if self._pipes else ():
            nursery.start_soon(self._relay, number)

    def finish(self, status: Exit) -> Exit:
        """Take the last output, and add it to the status of a crash.

        A process that was spared may hold the pipes open, so this does not wait for their end.
        """
        if self._pipes is None:
            return status
        self._has_exited = True
        stack = self._pipes.read_crash() if status.signal in FATAL_SIGNALS else ""
        order = self._worker.order
        if status.signal == signal.SIGKILL and (not order or order.cause == "crashed"):
            overdue_task, stack = self._pipes.read_overdue()
            status = status._replace(overdue_task=overdue_task)
        report = [stack]
        for number, stream in self._streams.items():
            self._keep(number, stream.feed(self._pipes.read(number), 0) + stream.end_line())
            if lines := stream.last_lines:
                report.append(f"Its last output on {_NAMES[number]}:\n")
                report.append(textwrap.indent("\n".join(lines), "  ") + "\n")
        if stack and not status.overdue_task:  # after a timeout, the call's own error shows the stack
            self._keep(2, [("worker", stack)])
        self._logs.close(self._worker.id)
        for wait in self._waits.values():
            wait.cancel()
        if (order and order.cause != "crashed") or not any(report):
            return status
        return status._replace(error=f"{status.error}\n{''.join(report).rstrip()}")

    async def _relay(self, number: int) -> None:
        pipes, stream = self._pipes, self._streams[number]
        assert pipes is not None
        while not self._has_exited:
            with trio.CancelScope(deadline=stream.due) as self._waits[number]:
                await pipes.wait_readable(number)
            if not self._has_exited:
                self._keep(number, stream.feed(pipes.read(number), trio.current_time()))
                await self._send(number)
                if stream.due == math.inf:
                    pipes.relayed(number)
        await self._send(number)

    def _keep(self, number: int, pieces: list[Piece]) -> None:
        worker = self._worker
        for label, text in pieces:
            mark = f"({label} pid={worker.peer.pid if worker.peer else None}) "
            self._logs.append(worker, self._lines.add(number, mark, text))
            self._unsent[number].append((mark, text))

    async def _send(self, number: int) -> None:
        pieces, self._unsent[number] = tuple(self._unsent[number]), []
        if pieces and self._is_wanted:
            self._sequence += 1
            request = m.ShowOutput(self._worker.id, number, self._sequence, pieces)
            try:
                await self._directory.call_peer(self._worker.job.driver, request)
            except PeerDied:
                self._is_wanted = False
