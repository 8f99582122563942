"""Carries what a worker prints to its driver, in whole lines that are marked with their source."""

from __future__ import annotations

import contextlib
import re

from tinyray._raylet.workers import Worker
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory, PeerDied

# A worker writes this, with NUL bytes around it, when other code than before starts to print.
_LABEL = re.compile(rb"\0tinyray:([^\0\n]*)\0")
_LONGEST_LINE_BYTES = 4 << 20


class Lines:
    """Assembles one stream's bytes into marked lines."""

    def __init__(self) -> None:
        self._label = "worker"
        self._partial = b""

    def feed(self, data: bytes, pid: int | None) -> str:
        *lines, self._partial = (self._partial + data).split(b"\n")
        if len(self._partial) > _LONGEST_LINE_BYTES:
            lines.append(self._partial)
            self._partial = b""
        return "".join(self._mark(line, pid) for line in lines)

    def finish(self, pid: int | None) -> str:
        return self.feed(b"\n", pid) if self._partial else ""

    def _mark(self, line: bytes, pid: int | None) -> str:
        if labels := _LABEL.findall(line):
            self._label = labels[-1].decode(errors="replace")
            line = _LABEL.sub(b"", line)
        return f"({self._label} pid={pid}) {line.decode(errors='replace')}\n"


async def forward_output(worker: Worker, stream: int, directory: Directory) -> None:
    """A driver that reads slowly slows the worker down: the pipe is the only buffer."""
    lines = Lines()
    sequence = 0
    wanted = worker.job.log_to_driver

    def pid() -> int | None:
        return worker.peer.pid if worker.peer else None

    async def show(text: str) -> None:
        nonlocal sequence, wanted
        if text and wanted:
            sequence += 1
            wanted = False
            with contextlib.suppress(PeerDied):
                await directory.call_peer(worker.job.driver, m.ShowOutput(worker.id, stream, sequence, text))
                wanted = True

    await worker.process.relay_output(stream, lambda data: show(lines.feed(data, pid())))
    await show(lines.finish(pid()))
