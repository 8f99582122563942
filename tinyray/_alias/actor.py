"""The names in `ray.actor` that are stricter than tinyray's."""

from __future__ import annotations

from typing import Any, NoReturn

import tinyray
from tinyray._api import checks, options
from tinyray._client import current

__all__ = ["exit_actor", "method"]

exited_in: set[bytes | None] = set()  # the calls that must not return, or None for all


def exit_actor() -> NoReturn:
    """The actor ends even if it catches what this raises."""
    if (client := current.client) and client.actor:
        call = client.families.running_call()
        exited_in.add(call.task_id if call else None)
    tinyray.exit_actor()


def method(*targets: Any, **given: Any) -> Any:
    for name in given.keys() - options.FOR_METHODS.keys():
        known = checks.unknown("one of its options", name, options.FOR_METHODS)
        raise AssertionError(f"Unexpected keyword argument to @ray.method: {known}")
    return tinyray.method(*targets, **given)
