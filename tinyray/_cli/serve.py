"""`tinyray serve`."""

from __future__ import annotations

import contextlib
import importlib
import os
import signal
import sys
import time

import click

import tinyray
from tinyray import serve
from tinyray.exceptions import RayError


@click.group("serve")
def serve_command() -> None:
    """Serve actors over HTTP."""


@serve_command.command("run")
@click.argument("path", metavar="MODULE:APP")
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
    address: str | None,
    app_dir: str,
    name: str,
    route_prefix: str,
    host: str | None,
    port: int | None,
    non_blocking: bool,
) -> None:
    """Deploy or update an application, and serve it until Ctrl-C."""
    owns_cluster = address in (None, "local")
    if non_blocking and owns_cluster:
        raise click.UsageError("--non-blocking needs --address: a new cluster would end with this command")
    app = _load(path, app_dir)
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


def _announce(name: str, route_prefix: str) -> None:
    for proxy in serve.status().proxies.values():
        if proxy.status == "HEALTHY":
            host = f"[{proxy.host}]" if ":" in proxy.host else proxy.host
            click.echo(f"Serving {name!r} at http://{host}:{proxy.port}{route_prefix}")


def _load(path: str, app_dir: str) -> serve.Application:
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
    if not isinstance(app, serve.Application):
        raise click.UsageError(
            f"{path} is a {type(app).__name__}, and must be what a deployment's bind() returns"
        )
    return app
