"""The command line's entry point. A command's module is imported only when it is used."""

from __future__ import annotations

import importlib
from collections import UserDict
from typing import Any

import click

import tinyray

# Each command, and the module of `tinyray._cli` that defines it under that name with `_command` after it.
_COMMANDS: dict[str, str] = {
    "dashboard": "dashboard",
    "debug": "debug",
    "drain": "nodes",
    "dump": "state",
    "job": "jobs",
    "list": "state",
    "logs": "logs",
    "run": "run",
    "serve": "serve",
    "simulate": "simulate",
    "stack": "state",
    "start": "start",
    "status": "nodes",
    "stop": "stop",
    "why": "state",
}


class _LazyCommands(UserDict[str, Any]):
    """As the group's own table, from which click also suggests a name for a misspelt one."""

    def __getitem__(self, name: str) -> Any:
        return getattr(importlib.import_module(f"tinyray._cli.{self.data[name]}"), f"{name}_command")


@click.group("tinyray", commands=_LazyCommands(_COMMANDS))
@click.version_option(tinyray.__version__, prog_name="tinyray")
def main() -> None:
    """Run and inspect tinyray clusters."""
