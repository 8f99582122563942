"""What happened in a run, and the first thing that went wrong."""

from __future__ import annotations

import logging
import re
import traceback
from collections import Counter
from typing import NamedTuple

import trio

from tinyray._model.members import JobInfo, NodeInfo, NodeRef, Peer
from tinyray._model.payloads import Failure, Stored
from tinyray._model.record import Record
from tinyray._model.specs import ActorSpec

_ID = re.compile(r"[0-9a-f]{32}")


class Violation(NamedTuple):
    rule: str
    detail: str

    def __str__(self) -> str:
        return f"{self.rule}: {self.detail}"


class History(logging.Handler):
    """It also hears tinyray's log, where a part reports a bug in itself."""

    def __init__(self, *, traced: bool) -> None:
        super().__init__()
        self.traced = traced
        self.lines: list[str] = []
        self.violation: Violation | None = None
        self.scope = trio.CancelScope()  # around the run, which ends at the first violation
        self._names: dict[str, str] = {}
        self._counts: Counter[str] = Counter()

    def label(self, kind: str, id_: str = "") -> str:
        """A short name, such as `actor2`, to show in place of an id."""
        if id_ in self._names:
            return self._names[id_]
        self._counts[kind] += 1
        name = f"{kind}{self._counts[kind]}"
        if id_:
            self._names[id_] = name
        return name

    def alias(self, id_: str, name: str) -> None:
        self._names[id_] = name

    def note(self, *words: object) -> None:
        if self.traced and not self.scope.cancel_called:
            self.lines.append(f"{trio.current_time():8.3f}  {self._say(words)}")

    def fail(self, rule: str, *words: object) -> None:
        if not self.scope.cancel_called:
            self.violation = Violation(rule, self._say(words))
            self.note("VIOLATION", str(self.violation))
            self.scope.cancel()

    def crashed(self, who: str, error: BaseException) -> None:
        self.fail("no part raises", who, "".join(traceback.format_exception(error, chain=False)))

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[1]:
            self.crashed(record.getMessage(), record.exc_info[1])
        else:
            self.note("log:", record.getMessage())

    def _say(self, words: tuple[object, ...]) -> str:
        text = " ".join(map(self._show, words))
        return _ID.sub(lambda found: self.label("id", found[0]), text)

    def _show(self, value: object) -> str:
        match value:
            case Peer() | NodeRef() | JobInfo() | ActorSpec():
                return value.id
            case NodeInfo():
                return value.ref.id
            case Stored():
                return f"Stored({self._show(value.key)})"
            case Failure():
                return "Failure"
            case Record():
                fields = (f"{name}={self._show(field)}" for name, field in vars(value).items() if field)
                return f"{type(value).__name__}({', '.join(fields)})"
            case bytes():
                return self._show_bytes(value)
            case tuple() | list():
                return f"[{', '.join(map(self._show, value))}]"
            case dict():
                return f"{{{', '.join(f'{self._show(k)}: {self._show(v)}' for k, v in value.items())}}}"
            case float():
                return f"{value:.3g}"
        return str(value)

    def _show_bytes(self, value: bytes) -> str:
        """A task's id is its owner's and a number. An object's, and then its key's, each add another."""
        name = self._names.get(value[:16].hex())
        if name is None or value[32:] not in (b"", b"+"):  # a copied block starts with its key too
            return "<bytes>"
        parts = (value[16:24], value[24:28], value[28:32])
        return ".".join([name, *(str(int.from_bytes(part)) for part in parts if part)]) + value[32:].decode()
