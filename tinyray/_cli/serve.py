"""`tinyray serve`."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.util
import inspect
import json
import os
import signal
import sys
import time
from collections.abc import Callable
from importlib.machinery import ModuleSpec

import click

import tinyray
from tinyray import serve
from tinyray._annotations import signature_of
from tinyray._cli.connection import looks_at_a_cluster
from tinyray._cli.tables import echo_table
from tinyray.exceptions import RayError


@click.group("serve")
def serve_command() -> None:
    """Serve actors over HTTP."""


@serve_command.command("run")
@click.argument("path", metavar="MODULE:APP")
@click.argument("arguments", nargs=-1, metavar="[KEY=VALUE]...")
@click.option(
    "--address",
    envvar="TINYRAY_ADDRESS",
    metavar="HOST:PORT",
    help='The cluster to deploy on, or "auto". By default TINYRAY_ADDRESS, or else a new cluster.',
)
@click.option(
    "--app-dir", default=".", type=click.Path(exists=True, file_okay=False), help="Where MODULE is."
)
@click.option("--name", default="default", show_default=True, help="The application's name.")
@click.option("--route-prefix", default="/", show_default=True, help="The paths that it answers.")
@click.option("--host", help="Where proxies listen: loopback by default.")
@click.option("--port", type=click.IntRange(0, 65535), help="8000 by default, or with 0 any free one.")
@click.option("--non-blocking", is_flag=True, help="Exit once it serves, and leave it running.")
def run(
    path: str,
    arguments: tuple[str, ...],
    address: str | None,
    app_dir: str,
    name: str,
    route_prefix: str,
    host: str | None,
    port: int | None,
    non_blocking: bool,
) -> None:
    """Deploy or update an application, and serve it until Ctrl-C.

    APP may also be a function that takes a dict of the KEY=VALUE pairs and returns an application.
    """
    owns_cluster = address in (None, "local")
    if non_blocking and owns_cluster:
        raise click.UsageError("--non-blocking needs --address: a new cluster would end with this command")
    sys.meta_path.insert(0, _AliasOnDemand())
    app = _load(path, app_dir, arguments)
    try:
        with tinyray.init(address, ignore_reinit_error=True):
            serve.start(http_options={"host": host, "port": port})
            serve.run(app, name=name, route_prefix=route_prefix)
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            with contextlib.suppress(KeyboardInterrupt):
                _announce(name, route_prefix)
                if non_blocking:
                    return
                while tinyray.nodes():  # which raises once the cluster is gone
                    time.sleep(1)
            serve.shutdown() if owns_cluster else serve.delete(name)
    except (RayError, OSError, ImportError, RuntimeError, TypeError, ValueError) as error:
        raise click.ClickException(str(error)) from None


@serve_command.command("status")
@click.option("--json", "as_json", is_flag=True, help="Print all of serve.status() as JSON.")
@looks_at_a_cluster
def status(address: str, as_json: bool) -> None:
    """Show the applications, their deployments and the proxies."""
    with tinyray.init(address, log_to_driver=False):
        found = serve.status()
    if as_json:
        click.echo(json.dumps(dataclasses.asdict(found), indent=2))
        return
    if found == serve.ServeStatus():
        click.echo("Serve is not running on this cluster.")
        return
    rows = []
    for app_name, app in found.applications.items():
        for name, deployment in app.deployments.items():
            counts = ", ".join(f"{n} {state.lower()}" for state, n in deployment.replica_states.items())
            last_line = deployment.message.strip().rpartition("\n")[2]
            route = app.route_prefix or "-"
            rows.append((app_name, route, app.status, name, deployment.status, counts or "none", last_line))
    echo_table(("APPLICATION", "ROUTE", "STATUS", "DEPLOYMENT", "STATUS", "REPLICAS", "MESSAGE"), rows)
    click.echo()
    proxies = [(node, p.status, p.host, p.port or "-", p.message) for node, p in found.proxies.items()]
    echo_table(("PROXY'S NODE", "STATUS", "HOST", "PORT", "MESSAGE"), proxies)


@serve_command.command("shutdown")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first. It asks only at a terminal.")
@looks_at_a_cluster
def shutdown(address: str, yes: bool) -> None:
    """Drain and remove every application, and stop the proxies. The cluster goes on."""
    if not yes and sys.stdin.isatty():
        click.confirm(f"Remove every application from the cluster at {address}?", abort=True)
    with tinyray.init(address, log_to_driver=False):
        serve.shutdown()
    click.echo("Serve is shut down.")


class _AliasOnDemand:
    """Turns the alias on when the application imports `ray`. Any other runs without the alias."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "ray" or tinyray.is_initialized() or os.environ.get("TINYRAY_ENGINE") == "ray":
            return None
        sys.meta_path.remove(self)
        tinyray.alias_as_ray()
        return importlib.util.find_spec(name)


def _announce(name: str, route_prefix: str) -> None:
    for proxy in serve.status().proxies.values():
        if proxy.status == "HEALTHY":
            host = f"[{proxy.host}]" if ":" in proxy.host else proxy.host
            click.echo(f"Serving {name!r} at http://{host}:{proxy.port}{route_prefix}")


def _load(path: str, app_dir: str, arguments: tuple[str, ...]) -> serve.Application:
    module_name, _, attribute = path.partition(":")
    if not all(part.isidentifier() for part in (*module_name.split("."), attribute)):
        raise click.UsageError(f"write the application as MODULE:APP, such as hello:app, not {path!r}")
    sys.path.insert(0, os.path.abspath(app_dir))
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # the module is there, and its traceback says what it lacks
        raise click.UsageError(f"there is no module {module_name!r} in {sys.path[0]}") from None
    if not hasattr(module, attribute):
        raise click.UsageError(f"the module {module_name!r} has no {attribute!r}")
    if isinstance(app := getattr(module, attribute), serve.Deployment):
        raise click.UsageError(
            f"{path} is a deployment: add `app = {attribute}.bind(...)`, and run {module_name}:app"
        )
    if inspect.isfunction(app) and len(signature_of(app).parameters) <= 1:
        app = _build(app, arguments)
    elif arguments:
        raise click.UsageError(f"{path} is no function of one argument, so it takes no KEY=VALUE pairs")
    if not isinstance(app, serve.Application):
        raise click.UsageError(
            f"{path} is a {type(app).__name__}, and must be what a deployment's bind() returns"
        )
    return app


def _build(builder: Callable[..., object], arguments: tuple[str, ...]) -> object:
    """If its parameter is annotated with a pydantic model, it gets one of those."""
    for argument in arguments:
        if "=" not in argument:
            raise click.UsageError(f"write each argument as KEY=VALUE, not as {argument!r}")
    values = dict(argument.split("=", 1) for argument in arguments)
    parameters = list(signature_of(builder).parameters.values())
    if not parameters:
        if values:
            raise click.UsageError(f"{builder.__name__} takes no arguments")
        return builder()
    annotation = parameters[0].annotation
    if isinstance(annotation, str):
        with contextlib.suppress(NameError):  # it names what is imported only for a type checker
            annotation = eval(annotation, inspect.unwrap(builder).__globals__)
    try:
        given = getattr(annotation, "model_validate", dict)(values)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    return builder(given)
