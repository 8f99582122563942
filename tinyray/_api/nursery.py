"""`with nursery():`, a block that no task or actor started in it outlives."""

from __future__ import annotations

from collections.abc import Iterable
from types import TracebackType
from typing import Self

from tinyray._api import checks, engines, session
from tinyray._objects.serialization import load_error
from tinyray.exceptions import TaskCancelledError


class NurseryBlock:
    def __init__(self, timeout: float | None) -> None:
        self._timeout = timeout
        self._is_used = False

    def __enter__(self) -> Self:
        from tinyray._core_worker.families import current_nursery
        from tinyray._core_worker.nursery import Nursery

        if self._is_used:
            raise RuntimeError("a nursery can be entered only once: call tinyray.nursery() again")
        self._is_used = True
        client = self._client = session.client()
        with client.guard:
            client.check_running()
            self._nursery = Nursery(client)
            self._supervisor = client.loop.submit(self._nursery.supervise, self._timeout)
            self._outer = current_nursery.get()
            current_nursery.set(self._nursery)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._end_body(error)
        with self._client.lending_cpu():
            try:
                self._supervisor.wait()
            except BaseException as interrupt:
                self._end_body(error := interrupt)
                self._supervisor.wait()
        self._raise(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        from tinyray._core_worker.futures import finished

        self._end_body(error)
        with self._client.lending_cpu():
            try:
                await finished(self._supervisor)
            except BaseException as interrupt:
                self._end_body(error := error or interrupt)
                await finished(self._supervisor, shielded=True)
        self._raise(error)

    def _end_body(self, error: BaseException | None) -> None:
        from tinyray._core_worker.families import current_nursery

        with self._client.guard:
            current_nursery.set(self._outer)
            self._nursery.end_body(failed=error is not None)

    def _raise(self, body_error: BaseException | None) -> None:
        nursery = self._nursery
        expired = self._timeout if nursery.timed_out else None
        raise_outcome(body_error, nursery.woke_body, map(load_error, nursery.failures), expired)
        self._supervisor.result()
        self._client.open_nursery()


def raise_outcome(
    body_error: BaseException | None,
    woke_body: bool,
    failures: Iterable[BaseException],
    expired: float | None,
) -> None:
    """Raise all that went wrong in a block. `expired` is its timeout, if that has passed."""
    from tinyray._core_worker.nursery import Aborted

    is_our_doing = woke_body and isinstance(body_error, Aborted | TaskCancelledError)
    if body_error is not None and not is_our_doing and not isinstance(body_error, Exception):
        raise body_error  # an interrupt, an exit or a cancellation must arrive as itself
    errors = [body_error] if body_error is not None and not is_our_doing else []
    errors += failures
    if expired is not None:
        errors.append(TimeoutError(f"the nursery did not finish within {expired:g} s"))
    if len(errors) > 1:
        raise BaseExceptionGroup(f"{len(errors)} failures in a nursery", errors) from None
    if errors and errors[0] is body_error:
        raise body_error
    if errors:
        raise errors[0] from None


@engines.forwarded()
def nursery(timeout: float | None = None) -> NurseryBlock:
    """A block, for `with` or `async with`, that owns the tasks and actors that are started inside it.

    A normal exit waits for the tasks and then ends the actors. If the body raises, `timeout` seconds
    pass, or a task fails whose error nobody can fetch, the rest are aborted before the error is raised.
    """
    return NurseryBlock(checks.seconds("timeout", timeout))
