"""Under the pytest fixtures, hands a worker's log records to the driver's handlers, where `caplog` is."""

from __future__ import annotations

import contextlib
import itertools
import logging
import os

import trio

from tinyray._model.members import Peer
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory
from tinyray._wire.loop import Loop
from tinyray.exceptions import RaySystemError

_PATIENCE_SECONDS = 2
_DEEPEST = 5


class _ToDriver(logging.Handler):
    """It waits for the driver, so a record is there before the result of the call that made it."""

    def __init__(self, loop: Loop, directory: Directory, worker: Peer, driver: Peer) -> None:
        super().__init__()
        self._loop = loop
        self._directory = directory
        self._worker = worker
        self._driver = driver
        self._sequence = itertools.count(1)

    def handle(self, record: logging.LogRecord) -> bool:
        self.emit(record)  # with no lock, since its holder would wait for the trio thread, which logs too
        return True

    def emit(self, record: logging.LogRecord) -> None:
        if os.getpid() != self._worker.pid:
            return
        try:
            self.format(record)  # which fills in `message` and `exc_text`
            fields = _plain(vars(record) | {"msg": record.message, "args": None, "exc_info": None}, _DEEPEST)
        except Exception:
            self.handleError(record)
            return
        assert isinstance(fields, dict)
        request = m.ShowRecord(self._worker.id, next(self._sequence), fields, _has_own_level(record.name))
        if self._loop.on_thread:
            self._loop.spawn(self._send, request)
        else:
            with contextlib.suppress(RaySystemError):
                self._loop.run(self._send, request)

    async def _send(self, request: m.ShowRecord) -> None:
        with trio.move_on_after(_PATIENCE_SECONDS):
            await self._directory.tell_peer(self._driver, request)


def _has_own_level(name: str) -> bool:
    return logging.getLogger(name).getEffectiveLevel() != logging.NOTSET


def _plain(value: object, depth: int) -> object:
    """What a message cannot carry goes as its repr."""
    if value is None or type(value) in (str, bytes, bool, float):
        return value
    if type(value) is int and value.bit_length() < 64:
        return value
    if depth and isinstance(value, dict):
        return {str(key): _plain(item, depth - 1) for key, item in value.items()}
    if depth and isinstance(value, list | tuple):
        return [_plain(item, depth - 1) for item in value]
    return repr(value)


def forward_records(loop: Loop, directory: Directory, worker: Peer, driver: Peer) -> None:
    """Forward records of every level, since the test may set a level at any time."""
    logging.root.setLevel(logging.NOTSET)
    logging.root.addHandler(_ToDriver(loop, directory, worker, driver))
