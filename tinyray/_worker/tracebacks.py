"""Describes an exception for a reader in another process: the user's frames, and where they ran."""

import os
import traceback

_OUR_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep


def describe(error: BaseException, heading: str) -> str:
    try:
        summary = traceback.TracebackException.from_exception(error, compact=True)
    except Exception:  # its `__getattr__` or `__bool__` raises, so a plain error is described in its place
        stand_in = type(type(error).__name__, (Exception,), {"__module__": type(error).__module__})()
        stand_in.args = (BaseException.__repr__(error),)
        summary = traceback.TracebackException(type(stand_in), stand_in, error.__traceback__)
    pending = [summary]
    while pending:
        part = pending.pop()
        part.stack[:] = [frame for frame in part.stack if not frame.filename.startswith(_OUR_FOLDER)]
        pending += [link for link in (part.__cause__, part.__context__, *(part.exceptions or ())) if link]
    text = f"{heading}\n{''.join(summary.format()).rstrip()}"
    return text.encode(errors="backslashreplace").decode()
