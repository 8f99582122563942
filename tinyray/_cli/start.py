"""`tinyray start`."""

from __future__ import annotations

import errno
import ipaddress
import json
import os
from pathlib import Path
from typing import Any

import click

from tinyray._api import node_options
from tinyray._autoscaler import config
from tinyray._gcs.storage.urls import sqlite_path
from tinyray._node.plan import DEFAULT_PORT, NodePlan, StartFailed, become_node, start_node
from tinyray._wire.addresses import parse_address

_FOR_THE_HEAD = ("port", "storage", "storage_namespace", "autoscale", *node_options.SETTINGS)


def _json_object(_: click.Context, __: click.Parameter, text: str | None) -> object:
    try:
        return None if text is None else json.loads(text)
    except ValueError as error:
        raise click.BadParameter(f'it must be JSON, such as {{"disk": 2}}: {error}') from None


def _labels(context: click.Context, parameter: click.Parameter, text: str | None) -> object:
    if not text or text.lstrip().startswith("{"):
        return _json_object(context, parameter, text or None)
    pairs = [[part.strip() for part in pair.split("=")] for pair in text.split(",")]
    if any(len(pair) != 2 for pair in pairs):
        raise click.BadParameter("it must be pairs such as zone=a,disk=ssd")
    return dict(map(tuple, pairs))  # type: ignore[arg-type]


def _own_ip(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    if text is None:
        return None
    try:
        ip = ipaddress.ip_address(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    if ip.is_unspecified:
        raise click.BadParameter(f"other nodes dial this address, so it must be one of this host's, not {ip}")
    return str(ip)


def _autoscaling(_: click.Context, __: click.Parameter, path: Path | None) -> str | None:
    if path is None:
        return None
    try:
        config.parse_config(text := config.read_text(path))
    except OSError as error:
        raise click.BadParameter(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"{path}: {error}") from None
    return text


@click.command("start")
@click.option("--head", is_flag=True, help="Start a cluster, with this node as its head.")
@click.option("--address", metavar="HOST:PORT", help="Join the cluster whose head is there.")
@click.option(
    "--port", type=click.IntRange(0, 65535), help=f"The head's port: {DEFAULT_PORT}, or with 0 any free one."
)
@click.option(
    "--node-ip-address",
    callback=_own_ip,
    metavar="IP",
    help="Where to listen. A head's default is loopback; another node's, its address on the way to the head.",
)
@click.option(
    "--storage",
    metavar="URL",
    help="Where the head keeps its tables: memory (the default), sqlite:///PATH or redis[s]://HOST. "
    "Give one with a password in TINYRAY_STORAGE instead.",
)
@click.option("--storage-namespace", metavar="NAME", help="This cluster's part of it. Redis needs one.")
@click.option(
    "--autoscale",
    type=click.Path(path_type=Path),
    callback=_autoscaling,
    metavar="FILE",
    help="Add and remove nodes of the types in this TOML file.",
)
@click.option("--num-cpus", type=float, help="By default, all that this process may use.")
@click.option("--num-gpus", type=float, help="By default, all that are visible.")
@click.option("--resources", callback=_json_object, metavar="JSON", help='Custom ones, as {"disk": 2}.')
@click.option(
    "--labels", callback=_labels, metavar="K=V,...", help="For label selectors, as zone=a,disk=ssd."
)
@click.option("--object-store-memory", type=float, metavar="BYTES", help="By default, 30% of the memory.")
@click.option(
    "--memory-limit",
    type=float,
    metavar="BYTES",
    help="For all its workers. By default they are killed once 95% of the memory is in use.",
)
@click.option("--object-spilling-directory", metavar="PATH", help="By default, the temporary one.")
@click.option("--kill-timeout", type=float, metavar="SECONDS", help="The time for an actor's exit hooks.")
@click.option("--node-timeout", type=float, metavar="SECONDS", help="The silence after which a node is dead.")
@click.option("--head-timeout", type=float, metavar="SECONDS", help="How long nodes wait for a head.")
@click.option("--block", is_flag=True, help="Stay in the foreground.")
def start_command(head: bool, address: str | None, block: bool, **options: Any) -> None:
    """Start a node on this host."""
    if head == (address is not None):
        raise click.UsageError("give either --head or --address")
    for name in _FOR_THE_HEAD:
        if not head and options[name] is not None:
            raise click.UsageError(f"--{name.replace('_', '-')} is for the head, and needs --head")
    secret_url = os.environ.pop("TINYRAY_STORAGE", None)  # or workers would inherit its password
    if head and secret_url and options["storage"] is None:
        options["storage"] = secret_url
    try:
        plan = _plan(address, options)
    except (TypeError, ValueError) as error:
        raise click.UsageError(str(error)) from None
    path = sqlite_path(plan.storage)
    storage_note = f"The storage is the file {os.path.normpath(path)}\n" if path else ""
    if block:
        click.echo(storage_note, nl=False, err=True)
        become_node(plan)
    try:
        node = start_node(plan)
    except (StartFailed, OSError) as error:
        is_taken = os.strerror(errno.EADDRINUSE) in str(error)  # the node reports only its error's text
        advice = ". Choose another --port, or end an earlier head with `tinyray stop`." if is_taken else ""
        raise click.ClickException(f"{error}{advice}") from None
    click.echo(f"Node {node.node_id} is in the cluster at {node.address}\nIts log is {node.log}")
    click.echo(storage_note, nl=False)
    if head:
        click.echo(f"Add a node:  tinyray start --address {node.address}")
        click.echo(f'Run on it:   tinyray.init(address="{node.address}")')
    click.echo("Stop it:     tinyray stop")


def _plan(address: str | None, options: dict[str, Any]) -> NodePlan:
    return NodePlan(
        *node_options.node_resources(**{name: options.get(name) for name in node_options.NODE_ARGUMENTS}),
        ip=options["node_ip_address"],
        address=None if address is None else str(parse_address(address)),
        port=DEFAULT_PORT if options["port"] is None else options["port"],
        settings=vars(node_options.settings(**{name: options.get(name) for name in node_options.SETTINGS})),
        storage="memory" if options["storage"] is None else options["storage"],
        storage_namespace=options["storage_namespace"],
        autoscale=options["autoscale"],
    )
