"""`kill` and `exit_actor`."""

from __future__ import annotations

from typing import Any, NoReturn

from tinyray._api import checks, runtime
from tinyray._api.handles import ActorHandle
from tinyray._api.typed import TypedActor


def kill(
    actor: ActorHandle[Any] | type[TypedActor],
    *,
    no_restart: bool = True,
    force: bool = True,
    timeout: float | None = None,
    wait: bool = False,
) -> None:
    """End an actor's process. Its pending and later calls raise `ActorDiedError`.

    With `force=False` its exit hooks run, and it gets SIGKILL after `timeout` seconds (by default the
    cluster's `kill_timeout`). With `wait=True`, return only once the process is gone. With
    `no_restart=False`, it starts again if it has a restart left.
    """
    if not isinstance(actor, ActorHandle):
        raise ValueError(
            f"kill() is for actors, and was given a {type(actor).__name__}; for a task, use cancel()"
        )
    for name, value in (("no_restart", no_restart), ("force", force), ("wait", wait)):
        checks.flag(name, value)
    timeout = checks.seconds("timeout", timeout)
    runtime.of(vars(actor).get("_actor_ref")).kill(actor, no_restart, force, timeout, wait)


def exit_actor() -> NoReturn:
    """End the calling actor gracefully. It is not restarted."""
    if engine := runtime.running():
        engine.exit_actor()
    raise TypeError("exit_actor() works only inside an actor, and this is a non-actor worker")
