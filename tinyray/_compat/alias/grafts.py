"""Adds Ray's private and deprecated attributes, options and quirks to tinyray's classes, in this process."""

from __future__ import annotations

import os
import sys
from typing import Any

from tinyray._api import functions
from tinyray._compat.alias import context, errors, metadata, quirks, refs


def apply() -> None:
    for module in (context, errors, metadata, refs):
        _graft(module.GRAFTS)
    for table, checks in quirks.OPTIONS:
        table.update(checks)
    functions._DEFAULT_RETRIES = int(os.environ.get("RAY_TASK_MAX_RETRIES", functions._DEFAULT_RETRIES))
    apply_to_workers()


def apply_to_workers() -> None:
    """A driver loads their code only in local mode."""
    if "tinyray._worker.runner" in sys.modules:
        from tinyray._compat.alias import running

        _graft(running.GRAFTS)


def _graft(grafts: dict[object, dict[str, Any]]) -> None:
    for target, attributes in grafts.items():
        for name, value in attributes.items():
            setattr(target, name, value)
