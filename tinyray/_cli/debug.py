"""`tinyray debug`."""

from __future__ import annotations

import itertools
import math
import os
import sys
import time

import click

from tinyray._cli.connection import ask, looks_at_a_cluster, timeout_option, warn_of_unanswered
from tinyray._cli.tables import echo_table, printable
from tinyray._observe import views
from tinyray._observe.survey import survey
from tinyray._wire import messages as m

_NEXT_STOP_SECONDS = 1.0
_POLL_SECONDS = 0.05
_REPLY_SECONDS = 5


@click.command("debug")
@click.argument("name", metavar="[ID]", required=False)
@timeout_option
@looks_at_a_cluster
def debug_command(address: str, name: str | None, timeout: float) -> None:
    """Attach pdb to a task or an actor that has stopped at a breakpoint().

    ID is the breakpoint's, the task's or the actor's id, or the worker's pid. Ctrl-D leaves it stopped.
    """
    found = survey(address, ("breakpoints",), timeout)
    warn_of_unanswered(found.unanswered)
    stop: m.Row | None = _choose(views.breakpoints(found), name)
    while stop:
        worker = found.peers[stop["worker_id"]].address
        click.echo(printable(f"Attached to {stop['name']} in pid {stop['pid']}."), err=True)
        if not _relay(worker, stop):
            return
        stop = _next_stop(worker, stop)
    click.echo("It is no longer stopped.", err=True)


def _choose(stops: list[m.Row], name: str | None) -> m.Row:
    if name:
        fields = ("breakpoint_id", "task_id", "actor_id", "worker_id")
        stops = [stop for stop in stops if str(stop["pid"]) == name] or [
            stop for stop in stops if any((stop[field] or "").startswith(name.lower()) for field in fields)
        ]
    if not stops:
        raise LookupError(f"nothing{f' known as {name!r}' if name else ''} is stopped at a breakpoint")
    if len(stops) == 1:
        return stops[0]
    rows = [(n, s["breakpoint_id"], s["name"], s["pid"], s["location"]) for n, s in enumerate(stops)]
    echo_table(("NUMBER", "ID", "NAME", "PID", "LOCATION"), rows)
    number: int = click.prompt("Attach to number", type=click.IntRange(0, len(stops) - 1))
    return stops[number]


def _relay(worker: str, stop: m.Row) -> bool:
    """Pass lines between the terminal and pdb. True if the call goes on, False if it stays stopped."""
    session_id, line = os.urandom(8).hex(), ""
    for sequence in itertools.count():
        try:
            # A command may rightly run for hours. The worker's death closes the connection.
            reply = ask(worker, m.Debug(stop["breakpoint_id"], session_id, sequence, line), math.inf)
        except click.ClickException as error:
            raise click.ClickException(
                f"pid {stop['pid']} has ended or is cut off: {error.message}"
            ) from None
        click.echo(reply.text.encode(errors="backslashreplace").decode(), nl=False)
        if reply.state != "prompt":
            return reply.state == "over"
        if not (line := sys.stdin.readline()):
            break
        line = line.rstrip("\r\n")
    click.echo("\nDetached. It is still stopped.", err=True)
    return False


def _next_stop(worker: str, last: m.Row) -> m.Row | None:
    """A `breakpoint()` in a loop is soon reached again."""
    give_up = time.monotonic() + _NEXT_STOP_SECONDS
    while time.monotonic() < give_up:
        try:
            report = ask(worker, m.Inspect(("breakpoints",)), _REPLY_SECONDS)
        except click.ClickException:
            break
        for stop in report["breakpoints"]:
            if stop["task_id"] == last["task_id"] and stop["breakpoint_id"] != last["breakpoint_id"]:
                return {**last, **stop}
        if last["task_id"] and all(call["task_id"] != last["task_id"] for call in report["running"]):
            break
        time.sleep(_POLL_SECONDS)
    return None
