"""Shares out work over a fixed set of actors."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tinyray._api.objects import get, wait
from tinyray.exceptions import ActorDiedError, RayActorError

__all__ = ["ActorPool"]

_Starter = Callable[[Any, Any], Any]


class ActorPool:
    """Each actor has one call at a time, and is free again when its result has been taken.

    `fn` takes an actor and a value and returns a ref, as in `lambda actor, x: actor.double.remote(x)`.
    An actor that has died leaves the pool.
    """

    def __init__(self, actors: Iterable[Any]) -> None:
        self._idle_actors = list(actors)
        self._running: deque[tuple[Any, Any]] = deque()  # results and their actors, oldest first
        self._pending_submits: deque[tuple[_Starter, Any]] = deque()

    def map(self, fn: _Starter, values: Iterable[Any]) -> Iterator[Any]:
        """The results in the order of `values`. Results that were not taken before are dropped."""
        return self._map(fn, values, self.get_next)

    def map_unordered(self, fn: _Starter, values: Iterable[Any]) -> Iterator[Any]:
        """As `map`, in the order in which the calls finish."""
        return self._map(fn, values, self.get_next_unordered)

    def _map(self, fn: _Starter, values: Iterable[Any], take: Callable[[], Any]) -> Iterator[Any]:
        while self._running:
            with contextlib.suppress(TimeoutError):
                self.get_next(timeout=0, ignore_if_timedout=True)
        for value in values:
            self.submit(fn, value)

        def results() -> Iterator[Any]:
            while self.has_next():
                yield take()

        return results()

    def submit(self, fn: _Starter, value: Any) -> None:
        if self._idle_actors:
            self._running.append((fn(self._idle_actors[-1], value), self._idle_actors.pop()))
        else:
            self._pending_submits.append((fn, value))

    def has_next(self) -> bool:
        return bool(self._running or self._pending_submits)

    def get_next(self, timeout: float | None = None, ignore_if_timedout: bool = False) -> Any:
        """The oldest result. With `ignore_if_timedout`, a call that runs out of time is given up."""
        return self._take(1, timeout, ignore_if_timedout)

    def get_next_unordered(self, timeout: float | None = None, ignore_if_timedout: bool = False) -> Any:
        """Whichever result is ready first."""
        return self._take(len(self._running), timeout, ignore_if_timedout)

    def _take(self, among: int, timeout: float | None, give_up: bool) -> Any:
        if not self.has_next():
            raise StopIteration("No more results to get from this pool")
        if not self._running:
            raise RayActorError(f"the pool has no live actor for {len(self._pending_submits)} waiting values")
        results = [self._running[index][0] for index in range(among)]
        refs = [result[0] if isinstance(result, list) else result for result in results]
        ready, _ = wait(refs, timeout=timeout)
        if not ready and not give_up:
            raise TimeoutError(f"Timed out waiting for result after {timeout} s")
        index = refs.index(ready[0]) if ready else 0
        result, actor = self._running[index]
        del self._running[index]
        try:
            if not ready:
                raise TimeoutError(
                    f"Timed out waiting for result after {timeout} s: {result} has been ignored and given up"
                )
            return get(result)
        except ActorDiedError as error:
            if type(error) is ActorDiedError:  # and not an error that the method passed on
                actor = None
            raise
        finally:
            if actor is not None:
                self._release(actor)

    def _release(self, actor: Any) -> None:
        self._idle_actors.append(actor)
        if self._pending_submits:
            self.submit(*self._pending_submits.popleft())

    def has_free(self) -> bool:
        return bool(self._idle_actors) and not self._pending_submits

    def pop_idle(self) -> Any:
        """Take an idle actor out of the pool. None if there is none."""
        return self._idle_actors.pop() if self.has_free() else None

    def push(self, actor: Any) -> None:
        if actor in self._idle_actors or any(actor == busy for _, busy in self._running):
            raise ValueError(f"{actor!r} already belongs to this pool")
        self._release(actor)
