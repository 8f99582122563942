"""Where a replica's or a proxy's log goes, and what its lines look like."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import re
import sys
import time
from collections.abc import Iterable
from logging.handlers import RotatingFileHandler
from typing import Any

from tinyray.serve._context import current_request
from tinyray.serve._options import LoggingConfig

_FILE_BYTES = 100 << 20
_OLD_FILES = 4


class Log(logging.Handler):
    """It writes to standard error, which the node keeps, and with `logs_dir` to a file too."""

    def __init__(self, config: LoggingConfig | None, **source: str) -> None:
        super().__init__()
        self._config = config = config or LoggingConfig()
        self._source = source
        self._label = " ".join(source.values())
        self._file = None
        if config.logs_dir:
            os.makedirs(config.logs_dir, exist_ok=True)
            path = os.path.join(config.logs_dir, re.sub(r"[^\w.-]", "_", self._label)[-200:] + ".log")
            self._file = RotatingFileHandler(path, "a", _FILE_BYTES, _OLD_FILES, "utf-8", errors="replace")
        for name in ("ray.serve", "tinyray.serve"):
            logger = logging.getLogger(name)
            logger.setLevel(config.log_level)
            logger.handlers = [self, *(other for other in logger.handlers if not isinstance(other, Log))]
        logging.getLogger("ray.serve").propagate = False
        self.logs_access = config.enable_access_log and logger.isEnabledFor(logging.INFO)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            message = logging.Formatter().format(record)  # with its traceback
            vars(record).setdefault("asctime", _clock(record.created))
            usual = vars(logging.makeLogRecord({})).keys() | {"message", "asctime"}
            fields = {name: getattr(record, name) for name in self._config.additional_log_standard_attrs}
            if self._config.encoding == "JSON":
                fields |= {name: value for name, value in vars(record).items() if name not in usual}
            request = current_request.get()
            request_id, route = (request.request_id, request.route) if request else ("", "")
            self._write(
                self._line(record.levelname, _clock(record.created), request_id, route, message, fields)
            )
        except Exception:
            self.handleError(record)

    def write_access(self, entries: Iterable[tuple[str, str, str]]) -> None:
        """Each is a request's id, its route and a message. They go out in one write."""
        now = _clock(time.time())
        self._write("\n".join(self._line("INFO", now, *entry, {}) for entry in entries))

    def _line(
        self, level: str, when: str, request_id: str, route: str, message: str, more: dict[str, Any]
    ) -> str:
        if self._config.encoding == "JSON":
            request = {"request_id": request_id, "route": route} if request_id else {}
            line = {"levelname": level, "asctime": when, **self._source, **request, "message": message}
            return json.dumps(line | more, default=str)
        return " ".join(
            filter(None, (level, when, self._label, request_id, *map(str, more.values()), "--", message))
        )

    def _write(self, text: str) -> None:
        with contextlib.suppress(OSError):
            sys.stderr.write(text + "\n")
        if self._file:
            self._file.handle(logging.makeLogRecord({"msg": text}))


def _clock(moment: float) -> str:
    return f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(moment))},{int(moment % 1 * 1000):03d}"
