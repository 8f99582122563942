"""Adds Ray's private and deprecated attributes, options and quirks to tinyray's classes, in this process."""

from __future__ import annotations

from typing import Any

from tinyray._compat.alias import context, errors, metadata, quirks, refs


def apply() -> None:
    for module in (context, errors, metadata, refs):
        _graft(module.GRAFTS)
    for table, checks in quirks.OPTIONS:
        table.update(checks)


def _graft(grafts: dict[object, dict[str, Any]]) -> None:
    for target, attributes in grafts.items():
        for name, value in attributes.items():
            setattr(target, name, value)
