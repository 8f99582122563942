"""Describes an exception for a reader in another process: the user's frames, and where they ran."""

import os
import traceback

from tinyray.exceptions import RayTaskError

_OUR_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep


def heading(name: str, ip: str, actor: object) -> str:
    return f"{name}() failed (pid={os.getpid()}, ip={ip})"


def describe(error: BaseException, name: str, ip: str, actor: object = None) -> str:
    summary = traceback.TracebackException.from_exception(error, compact=True)
    pending = [summary]
    while pending:
        part = pending.pop()
        part.stack[:] = [frame for frame in part.stack if not frame.filename.startswith(_OUR_FOLDER)]
        pending += [link for link in (part.__cause__, part.__context__, *(part.exceptions or ())) if link]
    text = f"{heading(name, ip, actor)}\n{''.join(summary.format()).rstrip()}"
    return text.encode(errors="backslashreplace").decode()


def as_task_error(
    error: BaseException, name: str, ip: str, cause: BaseException | None = None, actor: object = None
) -> RayTaskError:
    if cause is None:
        cause = error.cause if isinstance(error, RayTaskError) else error
    return RayTaskError(name, describe(error, name, ip, actor), cause)
