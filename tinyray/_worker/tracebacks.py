"""Describes an exception for a reader in another process: the user's frames, and where they ran."""

import os
import traceback

from tinyray.exceptions import RayTaskError

_OUR_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep


def describe(error: BaseException, name: str, ip: str) -> str:
    summary = traceback.TracebackException.from_exception(error, compact=True)
    pending = [summary]
    while pending:
        part = pending.pop()
        part.stack[:] = [frame for frame in part.stack if not frame.filename.startswith(_OUR_FOLDER)]
        pending += [link for link in (part.__cause__, part.__context__, *(part.exceptions or ())) if link]
    text = f"{name}() failed (pid={os.getpid()}, ip={ip})\n{''.join(summary.format()).rstrip()}"
    return text.encode(errors="backslashreplace").decode()


def as_task_error(
    error: BaseException, name: str, ip: str, cause: BaseException | None = None
) -> RayTaskError:
    if cause is None:
        cause = error.cause if isinstance(error, RayTaskError) else error
    return RayTaskError(name, describe(error, name, ip), cause)
