"""English for explanations."""

import re
from collections import Counter
from collections.abc import Iterable

from tinyray._wire.messages import Row

_MOST_NAMED = 4
_LONGEST_SUMMARY = 300
# In a traceback, what follows the frames is the error's type and its message, which may have many lines.
_FRAMES = re.compile(r"^Traceback \(most recent call last\):\n(?: .*\n)*", re.MULTILINE)
_GROUP = re.compile(r"^  \| (\S.*)", re.MULTILINE)


def listed(items: Iterable[str]) -> str:
    counts = Counter(items)
    names = [name if count == 1 else f"{name} ({count} times)" for name, count in counts.items()]
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED - 1 :] = [f"{len(names) - _MOST_NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def error_summary(text: str) -> str:
    """The type and the message of the innermost error, or else the cause of a death and the last words."""
    if len(parts := _FRAMES.split(text)) > 1:
        text = parts[-1]
    elif group := _GROUP.search(text):
        text = group[1]
    else:
        first, *rest = text.strip().split("\n")
        is_output = any(line.startswith("Its last output") for line in rest)
        text = f"{first} {rest[-1].strip()}" if is_output else "\n".join([first, *rest])
    text = text.strip()
    return text if len(text) <= _LONGEST_SUMMARY else f"{text[:_LONGEST_SUMMARY]}..."


def stack_title(row: Row) -> str:
    doing = ", ".join(row["running"] or ()) or row["class_name"] or ""
    title = f"== pid {row['pid']} {row['state']} {doing}".rstrip()
    if row["answered"]:
        return title
    if row["stacks"]:
        return f"{title}\nIt does not answer, and may hold its GIL."
    return f"{title}\nIt gives no stack: it is starting, stopped or gone."
