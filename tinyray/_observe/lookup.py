"""What `why` and `logs` share in looking something up by what the user typed."""

from __future__ import annotations

import re
from collections.abc import Iterable

from tinyray._observe.phrases import listed

TASK_ID_DIGITS = 48  # an object's id starts with that of its task


def bare_name(name: str) -> str:
    """The id inside the repr of a ref or a handle, or else the name without surrounding spaces."""
    if not (name := name.strip()):
        raise LookupError("the id is empty")
    in_repr = re.fullmatch(r"\w+\(.*?([0-9a-f]{32,})\)", name)
    return in_repr[1] if in_repr else name


def ambiguous(name: str, kinds_and_ids: Iterable[tuple[str, str]]) -> LookupError:
    return LookupError(f"{name!r} could be {listed(' '.join(one) for one in kinds_and_ids)}")


def not_found(message: str, unanswered: Iterable[str]) -> LookupError:
    return LookupError(message + "".join(f" It may belong to {who}." for who in unanswered))
