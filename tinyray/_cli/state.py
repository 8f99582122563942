"""`tinyray list`, `dump`, `why`, `stack` and `dashboard`."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import re
import signal
import time
from collections.abc import Callable, Sequence
from typing import Any

import click

from tinyray._cli.tables import echo_table, printable
from tinyray._state import views
from tinyray._state.finding import find_any_cluster
from tinyray._state.listing import DEFAULT_LIMIT, DEFAULT_SECONDS, read_list
from tinyray._state.survey import survey
from tinyray._state.why import explain
from tinyray._wire.messages import Row
from tinyray.exceptions import RayError

_COLUMNS = {
    "nodes": "node_id state node_ip pid is_head_node resources_available resources_total",
    "jobs": "job_id status driver_pid ray_namespace",
    "workers": "worker_id pid state class_name running resources in_flight_tasks exit",
    "actors": "actor_id class_name name state pid num_restarts death_cause",
    "tasks": "task_id name state attempt_number worker_pid owner_pid error_type",
    "objects": "object_id object_size task_status pid reference_type",
    "placement_groups": "placement_group_id name state strategy bundles",
    "events": "time_ms kind id state pid message",
    "leases": "state holder_pid actor_id worker_id required_resources backlog",
}


def _looks_at_a_cluster(command: Callable[..., None]) -> Callable[..., None]:
    @click.option(
        "--address", help="The cluster's head. By default TINYRAY_ADDRESS, or the one on this host."
    )
    @click.option("--pid", type=click.IntRange(1), help="The script that the cluster is inside.")
    @functools.wraps(command)
    def run(address: str | None, pid: int | None, **options: Any) -> None:
        if address and pid:
            raise click.UsageError("give --address or --pid, not both")
        if math.isnan(options.get("timeout", 0)):
            raise click.BadParameter("nan is not a number of seconds", param_hint="--timeout")
        try:
            command(find_any_cluster(address, pid), **options)
        except (BrokenPipeError, KeyError, IndexError):
            raise
        except (OSError, ValueError, LookupError, ImportError, RayError) as error:
            raise click.ClickException(_lines(str(error))) from None

    return run


_json_option = click.option("--json", "as_json", is_flag=True, help="For programs.")
_timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(0, 3600, min_open=True),
    default=DEFAULT_SECONDS,
    show_default=True,
    metavar="SECONDS",
    help="How long each process may take to answer.",
)


@click.command("list", context_settings={"token_normalize_func": lambda word: word.replace("_", "-")})
@click.argument("kind", type=click.Choice([kind.replace("_", "-") for kind in views.KINDS]))
@click.option("--filter", "-f", "filters", multiple=True, metavar="FIELD=VALUE", help="Or FIELD!=VALUE.")
@click.option("--limit", type=click.IntRange(1), default=DEFAULT_LIMIT, show_default=True)
@_json_option
@_timeout_option
@_looks_at_a_cluster
def list_command(
    address: str, kind: str, filters: list[str], limit: int, as_json: bool, timeout: float
) -> None:
    """List a cluster's nodes, jobs, workers, actors, tasks, objects, placement groups or events."""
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
        _echo_rows(kind, answer)
    for caveat in answer.caveats:
        click.echo(f"Warning: {caveat}", err=True)


@click.command("dump")
@_json_option
@_timeout_option
@_looks_at_a_cluster
def dump_command(address: str, as_json: bool, timeout: float) -> None:
    """Show the whole state of the GCS and of each node's worker pool."""
    state = views.dump(survey(address, views.DUMP_TOPICS, timeout))
    if as_json:
        click.echo(json.dumps(state, indent=2))
    else:
        click.echo(printable(f"Cluster at {address}: {_cell('settings', state['settings'])}"))
        click.echo(printable(f"Keys in the key-value table: {_cell('kv', state['kv']) or 'none'}"))
        for kind in ("nodes", "jobs", "actors", "placement_groups"):
            click.echo()
            _echo_rows(kind, state[kind])
        for pool in state["pools"]:
            click.echo(f"\nThe pool of node {pool['node_id']} has {len(pool['idle_workers'])} idle:")
            _echo_rows("workers", pool["workers"])
            _echo_rows("leases", pool["leases"])
    _name_the_silent(state["unanswered"])


@click.command("why")
@click.argument("name", metavar="ID")
@_json_option
@_timeout_option
@_looks_at_a_cluster
def why_command(address: str, name: str, as_json: bool, timeout: float) -> None:
    """Explain why a task or actor waits, a worker lingers, an actor died or an object lives.

    ID is any id or the start of one, a worker's pid, or an actor's name.
    """
    answer = explain(address, name, timeout)
    click.echo(json.dumps(answer, indent=2) if as_json else _lines(answer["explanation"]))
    _name_the_silent(answer["unanswered"])


@click.command("stack")
@click.argument("worker", required=False)
@_json_option
@_timeout_option
@_looks_at_a_cluster
def stack_command(address: str, worker: str | None, as_json: bool, timeout: float) -> None:
    """Show the Python stacks of drivers and workers, or of the WORKER with that pid or id."""
    found = survey(address, ("stacks", "workers", "actors"), timeout)
    rows = views.stacks(found)
    if worker:
        with_pid = [row for row in rows if str(row["pid"]) == worker]
        rows = with_pid or [row for row in rows if row["worker_id"].startswith(worker.lower())]
    _name_the_silent(found.unanswered)
    if worker and not rows:
        raise LookupError(f"no worker has the pid or id {worker!r}: `tinyray list workers` shows them")
    if as_json:
        click.echo(json.dumps(rows, indent=2))
        return
    for row in rows:
        doing = ", ".join(row["running"] or ()) or row["class_name"] or ""
        click.echo(printable(f"== pid {row['pid']} {row['state']} {doing}".rstrip()))
        if not row["answered"]:
            fault = "It does not answer, and may hold its GIL." if row["stacks"] else None
            click.echo(fault or "It gives no stack: it is starting, stopped or gone.")
        click.echo(_lines(row["stacks"]))


@click.command("dashboard")
@click.option(
    "--port", type=click.IntRange(0, 65535), help="By default 8265, or a free one if that is taken."
)
@_looks_at_a_cluster
def dashboard_command(address: str, port: int | None) -> None:
    """Serve the dashboard and Prometheus metrics on loopback, until Ctrl-C."""
    from tinyray._dashboard import open_dashboard

    survey(address, (), DEFAULT_SECONDS)  # so that a wrong address or token fails here, and not in a page
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), open_dashboard(address, port) as url:
        click.echo(f"The dashboard is at {url}")
        while True:
            time.sleep(0.25)


def _name_the_silent(unanswered: Sequence[str]) -> None:
    for who in unanswered:
        click.echo(f"Warning: the answer is partial, without {who}", err=True)


def _echo_rows(kind: str, rows: Sequence[Row]) -> None:
    columns = _COLUMNS[kind].split()
    if rows:
        header = [column.upper().removesuffix("_MS") for column in columns]
        echo_table(header, [[_cell(column, row[column]) for column in columns] for row in rows])
    else:
        click.echo(f"No {kind.replace('_', ' ')}.")


def _cell(column: str, value: Any) -> str:
    if value is None:
        return "-"
    if column == "exit":
        return f"asked by {value['asked_by']}; step {value['step']}; {value['seconds_left']:.1f} s left"
    if column == "death_cause":
        return str(value["message"].partition("\n")[0])
    if column == "time_ms":
        return time.strftime("%H:%M:%S", time.localtime(value / 1000))
    if column == "bundles":
        return "; ".join(_cell("", bundle["unit_resources"]) for bundle in value)
    if isinstance(value, dict):
        shown = [name for name in value if not name.startswith("node:") or column == "required_resources"]
        return " ".join(f"{name}={value[name]:.12g}" for name in shown)
    return ", ".join(value) if isinstance(value, list) else str(value).partition("\n")[0]


def _lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
