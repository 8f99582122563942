"""`tinyray logs`."""

from __future__ import annotations

import contextlib
import re
import sys

import click
import trio

from tinyray._cli.connection import looks_at_a_cluster, timeout_option
from tinyray._cli.tables import printable
from tinyray._observe.logs import LogReader
from tinyray._wire.loop import open_loop

_CONTROL = re.compile(r"(?!\x1b\[[0-9;]*m)[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")  # colours are harmless


@click.command("logs")
@click.argument("name", metavar="ID")
@click.option("--follow", "-f", is_flag=True, help="Go on until it has ended.")
@timeout_option
@looks_at_a_cluster
def logs_command(address: str, name: str, follow: bool, timeout: float) -> None:
    """Show what a worker, an actor, a task's worker or a job has printed, also after its death.

    ID is an id or the start of one, a worker's pid, or an actor's name.
    """

    async def show() -> None:
        async with open_loop() as loop:
            reader = LogReader(loop, address, timeout)
            async with contextlib.aclosing(reader.read(await reader.find(name), follow=follow)) as texts:
                async for text, is_remark in texts:
                    if is_remark:
                        click.echo(f"Note: {printable(text)}", err=True)
                    elif sys.stdout.isatty():
                        click.echo(_CONTROL.sub(lambda found: printable(found[0]), text), nl=False)
                    else:
                        click.echo(text, nl=False, color=True)

    try:
        trio.run(show)
    except BaseExceptionGroup as group:
        if group.split(KeyboardInterrupt)[1]:
            raise
        raise click.Abort from None
