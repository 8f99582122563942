"""`tinyray stop`."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import time
from collections.abc import Collection

import click

from tinyray._node import registry

_KILL_PATIENCE_SECONDS = 5


@click.command("stop")
@click.option(
    "--address", metavar="HOST:PORT", help="Only the nodes that know their cluster by this address."
)
@click.option(
    "--grace-period",
    type=click.FloatRange(0, 86_400),
    default=15,
    show_default=True,
    metavar="SECONDS",
    help="How long a node may take before it is killed.",
)
@click.option("--force", is_flag=True, help="Kill at once, with no exit hooks.")
def stop_command(address: str | None, grace_period: float, force: bool) -> None:
    """End the nodes that `tinyray start` started on this host, and their workers."""
    count = 0
    # Twice, since a head that was being stopped may just have started a node.
    for _ in range(2):
        nodes = [node for node in registry.running_nodes() if address in (None, node.address)]
        _end(nodes, 0 if force else grace_period)
        count += len(nodes)
    click.echo(f"Stopped {count} node{'s' * (count != 1)}.")


def _end(nodes: list[registry.Entry], grace_seconds: float) -> None:
    with contextlib.ExitStack() as opened:
        watched: dict[int, int] = {}
        for node in nodes:
            with contextlib.suppress(ProcessLookupError):
                fd = os.pidfd_open(node.pid)
                opened.callback(os.close, fd)
                if node.is_running:  # looked at after the opening, so the descriptor is of no stranger
                    watched[fd] = node.pid
        left = list(watched)
        if grace_seconds:
            left = _signal_and_wait(left, (signal.SIGTERM, signal.SIGCONT), grace_seconds)
        if left := _signal_and_wait(left, (signal.SIGKILL,), _KILL_PATIENCE_SECONDS):
            raise click.ClickException(f"SIGKILL has not ended processes {[watched[fd] for fd in left]}")


def _signal_and_wait(pidfds: Collection[int], signals: tuple[int, ...], seconds: float) -> list[int]:
    """Return those that still run."""
    deadline = time.monotonic() + seconds
    for fd in pidfds:
        for number in signals:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(fd, number)

    def has_ended(fd: int) -> bool:
        poller = select.poll()
        poller.register(fd)
        return bool(poller.poll(max(0, deadline - time.monotonic()) * 1000))

    return [fd for fd in pidfds if not has_ended(fd)]
