"""Finds a running cluster and makes a request of it, without joining it as a job."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from random import Random
from typing import Any, TypeVar

import click
import trio

from tinyray._cli.seconds import Seconds
from tinyray._cli.tables import printable_lines
from tinyray._node.registry import find_cluster
from tinyray._observe.finding import find_any_cluster
from tinyray._observe.listing import DEFAULT_SECONDS, partial_answer
from tinyray._wire.loop import open_loop
from tinyray._wire.messages import Request
from tinyray._wire.rpc import Caller, transport_towards
from tinyray._wire.transport import ChannelClosed, NobodyListens, Rejected
from tinyray.exceptions import RayError

R = TypeVar("R")

PATIENCE_SECONDS = 15


def _find(_: click.Context, __: click.Parameter, address: str | None) -> str:
    try:
        return find_cluster(address)
    except OSError as error:
        raise click.ClickException(str(error)) from None


address_option = click.option(
    "--address",
    callback=_find,
    metavar="HOST:PORT",
    help="The cluster's head. By default TINYRAY_ADDRESS, or else the cluster on this host.",
)
timeout_option = click.option(
    "--timeout",
    type=Seconds(3600, allows_zero=False),
    default=DEFAULT_SECONDS,
    show_default=True,
    help="How long each process may take to answer.",
)


def looks_at_a_cluster(command: Callable[..., None]) -> Callable[..., None]:
    """Pass it an address. Unlike `address_option`, this also finds a cluster that is inside a script."""

    @click.option(
        "--address",
        metavar="HOST:PORT",
        help="The cluster's head. By default TINYRAY_ADDRESS, or the one on this host.",
    )
    @click.option("--pid", type=click.IntRange(1), help="The script that the cluster is inside.")
    @functools.wraps(command)
    def run(address: str | None, pid: int | None, **options: Any) -> None:
        if address and pid:
            raise click.UsageError("give --address or --pid, not both")
        try:
            command(find_any_cluster(address, pid), **options)
        except (BrokenPipeError, KeyError, IndexError):  # click handles the first, and the others are bugs
            raise
        except (OSError, ValueError, LookupError, ImportError, RayError) as error:
            raise click.ClickException(printable_lines(str(error))) from None

    return run


def warn_of_unanswered(unanswered: Iterable[str]) -> None:
    for who in unanswered:
        click.echo(f"Warning: {partial_answer(who)}", err=True)


def ask(
    address: str, request: Request[R], seconds: float = PATIENCE_SECONDS, *, is_patient: bool = False
) -> R:
    """`address` is that of the head, a raylet or a worker. Any failure is a `ClickException`.

    A patient request waits for somebody to listen there, as while a head is being replaced.
    """
    fatal = (Rejected,) if is_patient else (Rejected, NobodyListens)

    async def call() -> R:
        with trio.move_on_after(seconds):
            async with open_loop() as loop:
                caller = Caller(loop, transport_towards(loop, address), Random())
                return await caller.call(address, request, give_up_on=fatal)
        raise ChannelClosed(f"no answer within {seconds:g} s")

    try:
        return trio.run(call)
    except ChannelClosed as error:
        raise click.ClickException(f"cannot reach {address}: {error}") from None
    except (OSError, ValueError, RayError) as error:
        raise click.ClickException(str(error)) from None
