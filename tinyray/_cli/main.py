"""The command line's entry point. A command's module is imported only when it is used."""

from __future__ import annotations

import importlib

import click

import tinyray

# Each command, and the module of `tinyray._cli` that defines it under that name with `_command` after it.
_COMMANDS: dict[str, str] = {
    "dashboard": "state",
    "drain": "nodes",
    "dump": "state",
    "job": "jobs",
    "list": "state",
    "run": "run",
    "serve": "serve",
    "simulate": "simulate",
    "stack": "state",
    "start": "start",
    "status": "nodes",
    "stop": "stop",
    "why": "state",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"tinyray._cli.{_COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command


@click.group("tinyray", cls=_LazyGroup)
@click.version_option(tinyray.__version__, prog_name="tinyray")
def main() -> None:
    """Run and inspect tinyray clusters."""
