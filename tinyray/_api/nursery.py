"""`nursery`."""

from __future__ import annotations

from tinyray._api import checks, runtime


def nursery(timeout: float | None = None) -> runtime.Nursery:
    """A block, for `with` or `async with`, that owns the tasks and actors that are started inside it.

    A normal exit waits for the tasks and then ends the actors. If the body raises, `timeout` seconds
    pass, or a task fails whose error nobody can fetch, the rest are aborted before the error is raised.
    """
    timeout = checks.seconds("timeout", timeout)
    return runtime.get().nursery(timeout)
