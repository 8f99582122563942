"""`kill` and `exit_actor`."""

from __future__ import annotations

import sys
from typing import Any, NoReturn

from tinyray._api import checks, engines
from tinyray._api.handles import ActorHandle
from tinyray._core_worker import current
from tinyray._wire import messages as m


def kill(
    actor: ActorHandle[Any],
    *,
    no_restart: bool = True,
    force: bool = True,
    timeout: float | None = None,
    wait: bool = False,
) -> None:
    """End an actor's process.

    With `force=False` its exit hooks run, and it gets SIGKILL after `timeout` seconds (by default the
    cluster's `kill_timeout`). With `wait=True`, return only once the process is gone.
    """
    if not isinstance(actor, ActorHandle):
        raise ValueError(
            f"kill() is only supported for actors, not for a {type(actor).__name__}; for a task, use cancel()"
        )
    for name, value in (("no_restart", no_restart), ("force", force), ("wait", wait)):
        checks.flag(name, value)
    timeout = checks.seconds("timeout", timeout)
    if engine := engines.other():
        engine.call("kill", actor, no_restart, force, timeout, wait)
        return
    ref = actor._actor_ref
    client = ref._blocking_client
    client.check_usable(ref)
    client.check_running()
    grace = 0 if force else client.settings.kill_timeout if timeout is None else timeout

    async def order() -> None:
        spared = await client.within_head_timeout(
            lambda: client.actors.kill(ref.hex(), "killed", grace, no_restart)
        )
        if wait:
            await client.directory.call_gcs(m.AwaitActorExit(ref.hex(), spared))

    if client.loop.on_thread:  # in a finalizer, which cannot wait
        client.loop.submit(order)
    else:
        client.loop.run(order)


def exit_actor() -> NoReturn:
    """End the calling actor gracefully. It is not restarted."""
    if engines.active:
        engines.active.call("actor.exit_actor")
    if current.client is None or current.client.actor is None:
        raise TypeError("exit_actor() works only inside an actor, and this is a non-actor worker")
    sys.exit(0)
