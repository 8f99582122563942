"""The raylet's ends of a worker's standard output and standard error, which are streams 1 and 2."""

from __future__ import annotations

import trio

from tinyray._process import descriptors, notes


class OutputPipes:
    def __init__(self, pipes: dict[int, int], shared_fd: int) -> None:
        self._pipes = pipes
        self._shared = shared_fd
        self._ended: set[int] = set()

    @property
    def has_output(self) -> bool:
        """Whether something that the worker has written is still on its way."""
        return any(map(descriptors.unread_bytes, self._pipes.values())) or (
            notes.read_pid(self._shared) is not None and notes.is_relaying(self._shared)
        )

    async def wait_readable(self, stream: int) -> None:
        if stream in self._ended:
            await trio.sleep_forever()
        await trio.lowlevel.wait_readable(self._pipes[stream])

    def read(self, stream: int) -> bytes:
        """All that the pipe holds, so that no short write is read in halves. Call `relayed` afterwards."""
        if stream in self._ended:
            return b""
        notes.set_relaying(self._shared, stream, True)
        try:
            data = descriptors.read_whole_pipe(self._pipes[stream])
        except BlockingIOError:
            return b""
        if not data:
            self._ended.add(stream)
        return data

    def relayed(self, stream: int) -> None:
        notes.set_relaying(self._shared, stream, False)

    def read_crash(self) -> str:
        return notes.read_crash(self._shared)

    def read_overdue(self) -> tuple[str, str]:
        return notes.read_overdue(self._shared)
