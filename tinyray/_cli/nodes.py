"""`tinyray status` and `tinyray drain`."""

from __future__ import annotations

from collections import Counter

import click

from tinyray._cli.connection import PATIENCE_SECONDS, address_option, ask
from tinyray._cli.seconds import Seconds
from tinyray._cli.tables import IN_BYTES, echo_table, printable, quantities, quantity
from tinyray._model.members import NodeView
from tinyray._model.resources import UNIT, Shape, to_quantities
from tinyray._wire import messages as m


@click.command("status")
@address_option
def status_command(address: str) -> None:
    """Show a cluster's nodes, its resources in use, and the work that waits."""
    nodes = ask(address, m.ListNodes(fresh_load=True))
    total: Counter[str] = Counter()
    free: Counter[str] = Counter()
    waiting: Counter[Shape] = Counter()
    for node in nodes:
        if node.alive:
            total.update(node.info.resources)
            free.update(+Counter(node.load.available))
            waiting.update(node.load.waiting_by_shape())
    click.echo(f"Cluster at {address}\n")
    if trouble := ask(address, m.GetStorageTrouble()):
        click.echo(f"{printable(trouble)}\n")
    echo_table(
        ("NODE", "STATE", "IP", "HOST", "RESOURCES"),
        [(n.info.ref.id, _state(n), n.info.ip, n.info.hostname, quantities(_notable(n))) for n in nodes],
    )
    click.echo()
    echo_table(
        ("RESOURCE", "USED", "TOTAL"),
        [
            (name, quantity(name, (all_ - free[name]) / UNIT), quantity(name, all_ / UNIT))
            for name, all_ in sorted(total.items())
            if not name.startswith("node:")
        ],
    )
    click.echo()
    if waiting:
        echo_table(
            ("WAITING", "EACH NEEDS"), [(n, quantities(to_quantities(shape))) for shape, n in waiting.items()]
        )
    else:
        click.echo("No work is waiting.")


def _state(node: NodeView) -> str:
    state = "dead" if not node.alive else "draining" if node.load.is_draining else "alive"
    return f"{state} (head)" if node.info.is_head else state


def _notable(node: NodeView) -> dict[str, float]:
    has = to_quantities(node.info.resources)
    return {name: has[name] for name in has if not (name in IN_BYTES or name.startswith("node:"))}


@click.command("drain")
@click.argument("node")
@click.option(
    "--deadline",
    type=Seconds(),
    default=60,
    show_default=True,
    help="When the node exits, whatever is left.",
)
@address_option
def drain_command(node: str, deadline: float, address: str) -> None:
    """Let a node finish its work, move its objects, and end it.

    NODE is its id, the start of its id, or its IP address. The status is 1 if work or objects were lost.
    """
    alive = ask(address, m.GetCluster()).nodes
    found = [info.ref for info in alive if node and (info.ref.id.startswith(node) or info.ip == node)]
    if len(found) != 1:
        fault = f"{len(found)} live nodes match" if found else "no live node matches"
        raise click.ClickException(f"{fault} {node!r}: `tinyray status` lists their ids")
    report = ask(found[0].address, m.DrainNode(deadline), deadline + PATIENCE_SECONDS)
    ask(address, m.AwaitNodeDeath(found[0].id))
    click.echo(
        f"Node {found[0].id} has left. Objects moved: {report.moved_objects}. "
        f"Actors ended: {report.ended_actors}."
    )
    if report.lost_objects or report.interrupted:
        raise click.ClickException(
            f"objects that no node took in time: {report.lost_objects}; "
            f"workers and drivers that were still in use: {report.interrupted}"
        )
