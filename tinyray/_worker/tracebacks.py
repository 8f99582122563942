"""Describes an exception for a reader in another process: the user's frames, and where they ran."""

import os
import sys
import traceback
from typing import Any

_OUR_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_WORKER = _OUR_FOLDER + "_worker"
_NOT_THE_USERS = (_OUR_FOLDER, os.path.join(os.path.dirname(os.__file__), "asyncio"))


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


def stack_of(thread: int, coroutine: Any = None) -> list[traceback.FrameSummary]:
    """The user's frames in a coroutine that is suspended, or else in a thread. The innermost comes last."""
    frames = []
    while (frame := getattr(coroutine, "cr_frame", None)) and not coroutine.cr_running:
        frames.append((frame, frame.f_lineno))
        coroutine = coroutine.cr_await
    if not frames and (top := sys._current_frames().get(thread)):
        inwards = list(traceback.walk_stack(top))[::-1]
        ours = [index for index, (one, _) in enumerate(inwards) if one.f_code.co_filename.startswith(_WORKER)]
        frames = inwards[ours[0] :] if ours else inwards
    summaries = traceback.StackSummary.extract(iter(frames))
    return [summary for summary in summaries if not summary.filename.startswith(_NOT_THE_USERS)]


def format_stack(frames: list[traceback.FrameSummary]) -> str:
    return "".join(traceback.format_list(frames)).rstrip().encode(errors="backslashreplace").decode()
