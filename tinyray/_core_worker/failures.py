"""Sees that no failure goes unseen: one that nobody fetches goes to its nursery, or else is printed."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable

from tinyray._core_worker.threads import Finalizer, Finalizers
from tinyray._model.payloads import Failure
from tinyray._model.recent import Recent
from tinyray._objects.error_types import type_and_text


class Unfetched(Finalizer):
    """Its action is called when the failure is fetched, or cannot be any more.

    Refs that fail together share one `Failure`, so nobody can fetch it once that object is gone.
    """

    __eq__ = object.__eq__  # two tasks may well fail with equal errors
    __hash__ = object.__hash__
    data: bytes
    name = ""
    is_fetched = False
    is_supervised = False


def watches_of(failure: Failure) -> list[Unfetched]:
    return [one for one in weakref.getweakrefs(failure) if type(one) is Unfetched and not one.is_fetched]


def mark_fetched(failure: Failure, *, for_nurseries: bool = True) -> None:
    """It is now the user's to handle. This needs no commit."""
    for watch in watches_of(failure):
        if for_nurseries or not watch.is_supervised:
            watch.is_fetched = True
            watch.__callback__(watch)


class FailurePrinter:
    def __init__(self, finalizers: Finalizers, warn: Callable[[str], None]) -> None:
        self._finalizers = finalizers
        self._warn = warn
        self._unfetched: dict[Unfetched, None] = {}
        self._counts: Recent[tuple[str, str], int] = Recent(1000)

    def watch(self, name: str, failure: Failure) -> None:
        if not watches_of(failure) and os.environ.get("RAY_IGNORE_UNHANDLED_ERRORS") != "1":
            watch = self._finalizers.watch(failure, self._print, Unfetched)
            watch.data, watch.name = failure.data, name
            self._unfetched[watch] = None

    def print_the_rest(self) -> None:
        """Nobody will fetch anything any more."""
        for watch in list(self._unfetched):
            self._print(watch)

    def warn_of_retry(self, name: str, reason: str, attempt: int) -> None:
        message = f"{name} is run again (attempt {attempt + 1}), because {reason}"
        self._warn_unless_repeated(name, "", message, 10)

    def _print(self, watch: Unfetched) -> None:
        if self._unfetched.pop(watch, True) is None and not watch.is_fetched:
            text = type_and_text(watch.data)[1] or "its error could not be read"
            lines = text.splitlines()
            kind = "".join([line for line in lines if line.startswith("  File ")][-1:]) + lines[-1][:200]
            message = f"{watch.name} failed, and nobody fetched the error:\n{text}"
            self._warn_unless_repeated(watch.name, kind, message, 1)

    def _warn_unless_repeated(self, name: str, kind: str, message: str, always: int) -> None:
        """Past the first `always` of a kind, show the 10th, the 100th and so on."""
        count = self._counts[name, kind] = self._counts.get((name, kind), 0) + 1
        if count <= always:
            self._warn(message)
        elif str(count).rstrip("0") == "1":
            self._warn(f"{message}\n(This has happened {count:,} times.)")
