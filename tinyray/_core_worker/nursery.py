"""`with nursery():`, a block that no task or actor started in it outlives."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from tinyray._boundary import check_may_block, commit
from tinyray._core_worker.parts import Parts
from tinyray._core_worker.scopes import Aborted, current_nursery
from tinyray._core_worker.threads import Finalizer
from tinyray._core_worker.waiting import finished
from tinyray._objects.serialization import load_error
from tinyray.exceptions import TaskCancelledError


class _WatchedExit:
    """An interrupt can end `__enter__` or `__exit__` before any `try` of theirs has begun.

    But a `with` statement holds the `__exit__` that it looked up for exactly as long as it runs. So each
    gets an object of its own, and the nursery is aborted if that goes while the body is still open.
    """

    def __init__(self, method: Callable[..., None]) -> None:
        self._method = method

    def __get__(self, block: NurseryBlock | None, kind: type) -> Callable[..., None]:
        if block is None:
            return self._method
        bound = functools.partial(self._method, block)
        block._exit = weakref.ref(bound)
        return bound


class NurseryBlock:
    def __init__(self, core: Callable[[], Parts], timeout: float | None) -> None:
        self._find_core = core
        self._timeout = timeout
        self._is_used = False
        self._exit: Callable[[], object] = lambda: None

    def __enter__(self) -> Self:
        if self._is_used:
            raise RuntimeError("a nursery can be entered only once: call tinyray.nursery() again")
        self._is_used = True
        check_may_block()
        core = self._core = self._find_core()
        with commit:
            core.me.check_running()
            nursery = self._nursery = core.scopes.open_nursery()
            nursery.block = core.finalizers.watch(
                self._exit() or self, lambda _: nursery.end_body(failed=not nursery.body_ended), Finalizer
            )
            self._supervisor = core.loop.submit(core.canceller.supervise, nursery, self._timeout)
            current_nursery.set(nursery)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            self._end_body(error)
            with self._core.me.lending_cpu():
                self._supervisor.wait()
        except BaseException:
            self._end_body(True)
            self._supervisor.wait()
            raise
        self._raise(error)

    if not TYPE_CHECKING:
        __exit__ = _WatchedExit(__exit__)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            self._end_body(error)
            with self._core.me.lending_cpu():
                await finished(self._supervisor)
        except BaseException as interrupt:
            self._end_body(error := error or interrupt)
            await finished(self._supervisor, shielded=True)
        self._raise(error)

    def _end_body(self, error: Any) -> None:
        with commit:
            current_nursery.set(self._nursery.outer)
            self._nursery.block = lambda: True
            self._nursery.end_body(failed=error is not None)

    def _raise(self, body_error: BaseException | None) -> None:
        nursery = self._nursery
        expired = self._timeout if nursery.timed_out else None
        raise_outcome(body_error, nursery.woke_body, map(load_error, nursery.failures), expired)
        self._supervisor.result()
        self._core.me.check_running()  # or a shutdown may have cut its tasks short
        self._core.scopes.check_nursery()


def raise_outcome(
    body_error: BaseException | None,
    woke_body: bool,
    failures: Iterable[BaseException],
    expired: float | None,
) -> None:
    """Raise all that went wrong in a block. `expired` is its timeout, if that has passed."""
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
