"""`tinyray list`, `dump`, `why` and `stack`."""

from __future__ import annotations

import json
import re

import click

from tinyray._cli.connection import looks_at_a_cluster, timeout_option, warn_of_unanswered
from tinyray._cli.records import cell, echo_records
from tinyray._cli.tables import printable, printable_lines
from tinyray._observe import views
from tinyray._observe.listing import DEFAULT_LIMIT, read_list
from tinyray._observe.phrases import stack_title
from tinyray._observe.survey import survey
from tinyray._observe.why import explain

_json_option = click.option("--json", "as_json", is_flag=True, help="For programs.")


@click.command("list", context_settings={"token_normalize_func": lambda word: word.replace("_", "-")})
@click.argument("kind", metavar="KIND", type=click.Choice([kind.replace("_", "-") for kind in views.KINDS]))
@click.option("--filter", "-f", "filters", multiple=True, metavar="FIELD=VALUE", help="Or FIELD!=VALUE.")
@click.option("--limit", type=click.IntRange(1), default=DEFAULT_LIMIT, show_default=True)
@_json_option
@timeout_option
@looks_at_a_cluster
def list_command(
    address: str, kind: str, filters: list[str], limit: int, as_json: bool, timeout: float
) -> None:
    """List one KIND of thing in a cluster.

    KIND is nodes, jobs, workers, actors, tasks, objects, placement-groups or events.
    """
    parsed = []
    for text in filters:
        if not (match := re.fullmatch(r"\s*(\w+)\s*(!?=)\s*(.*)", text, re.DOTALL)):
            raise click.BadParameter(f"{text!r} is not FIELD=VALUE or FIELD!=VALUE", param_hint="--filter")
        parsed.append((match[1], match[2], match[3]))
    kind = kind.replace("-", "_")
    answer = read_list(address, kind, parsed, limit, timeout)
    if as_json:
        click.echo(json.dumps(answer, indent=2))
    else:
        echo_records(kind, answer)
    for caveat in answer.caveats:
        click.echo(f"Warning: {caveat}", err=True)


@click.command("dump")
@_json_option
@timeout_option
@looks_at_a_cluster
def dump_command(address: str, as_json: bool, timeout: float) -> None:
    """Show the whole state of the GCS and of each node's worker pool."""
    state = views.dump(survey(address, views.DUMP_TOPICS, timeout))
    if as_json:
        click.echo(json.dumps(state, indent=2))
    else:
        click.echo(printable(f"Cluster at {address}: {cell('settings', state['settings'])}"))
        click.echo(printable(f"Keys in the key-value table: {cell('kv', state['kv']) or 'none'}"))
        for kind in ("nodes", "jobs", "actors", "placement_groups"):
            click.echo()
            echo_records(kind, state[kind])
        for pool in state["pools"]:
            click.echo(f"\nThe pool of node {pool['node_id']} has {len(pool['idle_workers'])} idle:")
            echo_records("workers", pool["workers"])
            echo_records("leases", pool["leases"])
    warn_of_unanswered(state["unanswered"])


@click.command("why")
@click.argument("name", metavar="ID")
@_json_option
@timeout_option
@looks_at_a_cluster
def why_command(address: str, name: str, as_json: bool, timeout: float) -> None:
    """Explain why a task or actor waits, a worker lingers, an actor died or an object lives.

    ID is any id or the start of one, a worker's pid, or an actor's name.
    """
    answer = explain(address, name, timeout)
    click.echo(json.dumps(answer, indent=2) if as_json else printable_lines(answer["explanation"]))
    warn_of_unanswered(answer["unanswered"])


@click.command("stack")
@click.argument("worker", required=False)
@_json_option
@timeout_option
@looks_at_a_cluster
def stack_command(address: str, worker: str | None, as_json: bool, timeout: float) -> None:
    """Show the Python stacks of drivers and workers, or of the WORKER with that pid or id."""
    found = survey(address, ("stacks", "workers", "actors"), timeout)
    rows = views.stacks(found)
    if worker:
        with_pid = [row for row in rows if str(row["pid"]) == worker]
        rows = with_pid or [row for row in rows if row["worker_id"].startswith(worker.lower())]
    warn_of_unanswered(found.unanswered)
    if worker and not rows:
        raise LookupError(f"no worker has the pid or id {worker!r}: `tinyray list workers` shows them")
    if as_json:
        click.echo(json.dumps(rows, indent=2))
        return
    if not rows:
        click.echo("No drivers or workers.")
    for row in rows:
        click.echo(printable_lines(stack_title(row)))
        click.echo(printable_lines(row["stacks"]))
