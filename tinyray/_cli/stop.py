"""`tinyray stop`."""

from __future__ import annotations

import click

from tinyray._cli.seconds import Seconds
from tinyray._node import registry


@click.command("stop")
@click.option(
    "--address", metavar="HOST:PORT", help="Only the nodes that know their cluster by this address."
)
@click.option(
    "--grace-period",
    type=Seconds(),
    default=15,
    show_default=True,
    help="How long a node may take before it is killed.",
)
@click.option("--force", is_flag=True, help="Kill at once, with no exit hooks.")
def stop_command(address: str | None, grace_period: float, force: bool) -> None:
    """End the nodes that `tinyray start` started on this host, and their workers."""
    count = 0
    # Twice, since a head that was being stopped may just have started a node.
    for _ in range(2):
        nodes = [node for node in registry.running_nodes() if address in (None, node.address)]
        try:
            registry.end_nodes(nodes, 0 if force else grace_period)
        except OSError as error:
            raise click.ClickException(str(error)) from None
        count += len(nodes)
    click.echo(f"Stopped {count} node{'s' * (count != 1)}.")
    if others := sorted({node.address for node in registry.running_nodes()}):
        click.echo(f"Nodes that were given another address still run: {', '.join(others)}")
