"""`tinyray run`: Python, with `ray` resolving to tinyray."""

from __future__ import annotations

import os
import sys

import click

import tinyray


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a module's name, as in `python -m`.")
@click.argument("program")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run_command(is_module: bool, program: str, arguments: tuple[str, ...]) -> None:
    """Run a Ray program on tinyray, unchanged."""
    if not is_module and not os.path.exists(program):
        raise click.UsageError(f"there is no file {program!r}; for a module, write -m {program}")
    tinyray.alias_as_ray()
    # A new interpreter inherits the alias, and gives the program Python's own `__main__` and tracebacks.
    os.execv(sys.executable, [sys.executable, "-m" if is_module else "--", program, *arguments])
