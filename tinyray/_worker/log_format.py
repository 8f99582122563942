"""Sets up a process's root logger as its job's `LoggingConfig` asks."""

from __future__ import annotations

import logging
from collections.abc import Callable

from tinyray._core_worker.parts import Parts
from tinyray._model.log_options import RECORD_ATTRIBUTES, LogFormat

_TEXT = "%(asctime)s\t%(levelname)s %(filename)s:%(lineno)s -- %(message)s"
_ALWAYS_IN_JSON = ("asctime", "levelname", "message", "filename", "lineno", "process")


class _Formatter(logging.Formatter):
    def __init__(self, wanted: LogFormat, core: Parts) -> None:
        super().__init__(_TEXT)
        self._wanted = wanted
        self._core = core

    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)  # which also fills in `asctime`, `message` and `exc_text`
        if self._wanted.encoding == "TEXT":
            return text
        import json

        fields = {name: getattr(record, name) for name in _ALWAYS_IN_JSON}
        fields |= {"exc_text": record.exc_text} if record.exc_text else {}
        return json.dumps(fields | self._extras(record), default=str)

    def formatMessage(self, record: logging.LogRecord) -> str:
        line = super().formatMessage(record)
        if self._wanted.encoding == "TEXT":
            line += "".join(f" {name}={value}" for name, value in self._extras(record).items())
        return line

    def _extras(self, record: logging.LogRecord) -> dict[str, object]:
        return {
            **{name: getattr(record, name, None) for name in self._wanted.attributes},
            **{name: value for name, value in vars(record).items() if name not in RECORD_ATTRIBUTES},
            **{name: value for name, value in context_of(self._core).items() if value},
            "timestamp_ns": int(record.created * 1e9),
        }


def context_of(core: Parts) -> dict[str, str | None]:
    """Where the calling thread is, under Ray's names."""
    me, call = core.me, core.scopes.running_call()
    return {
        "job_id": me.job.origin,
        "worker_id": me.peer.id,
        "node_id": me.node.ref.id,
        "actor_id": me.actor and me.actor[0].id,
        "actor_name": me.actor and me.actor[0].name,
        "task_id": call.task_id.hex() if call else None,
        "task_name": call.spec.name if call else None,
        "task_func_name": call.spec.full_name if call else None,
    }


def apply(wanted: LogFormat, core: Parts) -> Callable[[], None]:
    """Return what undoes it."""
    root, handler = logging.root, logging.StreamHandler()
    earlier = root.level
    handler.setFormatter(_Formatter(wanted, core))
    handler.setLevel(wanted.level)
    root.setLevel(wanted.level)
    root.addHandler(handler)

    def undo() -> None:
        root.removeHandler(handler)
        root.setLevel(earlier)

    return undo
