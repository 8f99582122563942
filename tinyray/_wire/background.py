"""Trio on a thread of its own, and parts on it that can each be started and ended."""

from __future__ import annotations

import logging
import threading
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import trio

from tinyray._boundary import loop_threads
from tinyray._wire.loop import Loop, open_loop

T = TypeVar("T")

_EXIT_PATIENCE_SECONDS = 10

logger = logging.getLogger("tinyray")


class Background:
    loop: Loop

    def __init__(self, on_crash: Callable[[], object] | None = None) -> None:
        ready, is_wanted = threading.Event(), True

        async def main() -> None:
            async with open_loop() as self.loop:
                ready.set()
                if is_wanted:
                    await trio.sleep_forever()

        def run() -> None:
            try:
                loop_threads.add(threading.get_ident())
                trio.run(main)
            except BaseException:
                logger.critical("tinyray's background thread failed", exc_info=True)
                if on_crash:
                    on_crash()
            finally:
                loop_threads.discard(threading.get_ident())
                ready.set()

        # A daemon, or the interpreter would wait for it before it ran the exit hook that ends it.
        self._thread = threading.Thread(target=run, name="tinyray", daemon=True)
        try:
            self._thread.start()
            ready.wait()
        except BaseException:  # an interrupt, after which nobody could close it
            is_wanted = False
            if hasattr(self, "loop"):
                self.loop.stop()
            raise
        if not hasattr(self, "loop"):
            raise OSError("tinyray's background thread could not start")

    def close(self) -> None:
        self.loop.stop()
        self._thread.join(_EXIT_PATIENCE_SECONDS)


class Part(Generic[T]):
    """A GCS, a raylet or a client, with a loop of its own that holds all its tasks."""

    value: T

    def __init__(self) -> None:
        self.ended = trio.Event()
        self._scope = trio.CancelScope()

    async def close(self) -> None:
        self._scope.cancel()
        await self.ended.wait()


async def start_part(parent: Loop, build: Callable[[Loop], Awaitable[T]]) -> Part[T]:
    part: Part[T] = Part()
    started = trio.Event()
    failures: list[Exception] = []

    async def host() -> None:
        try:
            with part._scope:
                async with open_loop() as loop:
                    part.value = await build(loop)
                    started.set()
                    await trio.sleep_forever()
        except Exception as error:
            failures.append(error)
            if started.is_set():
                logger.critical(
                    "%s stopped because of a bug in tinyray", type(part.value).__name__, exc_info=True
                )
        finally:
            started.set()
            part.ended.set()

    parent.spawn(host)
    try:
        await started.wait()
    except BaseException:
        part._scope.cancel()
        raise
    if failures:
        raise failures[0]
    return part
