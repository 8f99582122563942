"""How a job's workers print and log."""

import logging

from tinyray._model.record import Record

# The pytest fixtures set it. Then nothing is folded, and a call is answered once its output is shown.
CAPTURE_VARIABLE = "_TINYRAY_CAPTURE"
CAPTURE_RECORDS = "records"  # as its value: log records go to the driver too

RECORD_ATTRIBUTES = frozenset(
    {*vars(logging.LogRecord("", 0, "", 0, "", (), None)), "asctime", "message", "taskName"}
)


class LogFormat(Record):
    encoding: str  # TEXT or JSON
    level: int
    attributes: tuple[str, ...] = ()  # of a log record, to show besides the usual ones
