"""`tinyray dashboard`."""

from __future__ import annotations

import contextlib
import signal
import time

import click

from tinyray._cli.connection import looks_at_a_cluster
from tinyray._dashboard import open_dashboard
from tinyray._observe.listing import DEFAULT_SECONDS
from tinyray._observe.survey import survey


@click.command("dashboard")
@click.option(
    "--port", type=click.IntRange(0, 65535), help="By default 8265, or a free one if that is taken."
)
@looks_at_a_cluster
def dashboard_command(address: str, port: int | None) -> None:
    """Serve the dashboard and Prometheus metrics on loopback, until Ctrl-C."""
    survey(address, (), DEFAULT_SECONDS)  # so that a wrong address or token fails here, and not in a page
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), open_dashboard(address, port) as url:
        click.echo(f"The dashboard is at {url}")
        while True:
            time.sleep(0.25)
