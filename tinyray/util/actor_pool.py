"""Shares out work over a fixed set of actors."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from tinyray._api.objects import get, wait
from tinyray._boundary import is_interrupt
from tinyray._objects.classes import without_updates
from tinyray._objects.serialization import ATOMS
from tinyray.exceptions import ActorDiedError, RayActorError
from tinyray.util._captured import capture

__all__ = ["ActorPool"]

_Starter = Callable[[Any, Any], Any]


class _Waiting:
    """A value that no actor was free for."""

    def __init__(self, fn: _Starter, value: Any) -> None:
        self.fn = fn
        self._value = value
        self._captured = None
        if type(value) not in ATOMS:
            with contextlib.suppress(TypeError):  # it will not pickle, so `fn` sends only a part of it
                self._captured = capture(value, "the value")

    def value(self) -> Any:
        """The object itself, whose identity `fn` may rely on, unless it has changed since."""
        if self._captured is None:
            return self._value
        with contextlib.suppress(TypeError):
            if self._captured.is_same(capture(self._value, "the value")):
                return self._value
        return without_updates(self._captured.open)


class _Started(NamedTuple):
    actor: Any
    result: Any  # a ref, or a list of them from a method with several returns
    error: Exception | None = None  # of `fn` itself

    @property
    def ref(self) -> Any:
        return self.result[0] if isinstance(self.result, list) else self.result


class ActorPool:
    """Shares out work over a set of actors.

    Each actor has one call at a time, and is free again when its result has been taken.

    `fn` takes an actor and a value and returns a ref, as in `lambda actor, x: actor.double.remote(x)`.
    It is called when an actor is free, with the value as it was when it was submitted.
    An actor that has died leaves the pool.
    """

    def __init__(self, actors: Iterable[Any]) -> None:
        # Programs that were written for Ray read `_idle_actors` and the length of `_pending_submits`.
        self._idle_actors = list(actors)
        self._started: deque[_Started] = deque()
        self._pending_submits: deque[_Waiting] = deque()

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_running" in state:  # version 0.1 pickled it
            state["_started"] = deque(_Started(actor, result) for result, actor in state.pop("_running"))
            state["_pending_submits"] = deque(_Waiting(*pair) for pair in state["_pending_submits"])
        vars(self).update(state)

    def map(self, fn: _Starter, values: Iterable[Any]) -> Iterator[Any]:
        """The results in the order of `values`. Results that were not taken before are dropped."""
        self._start_over(fn, values)
        return self._results(self.get_next)

    def map_unordered(self, fn: _Starter, values: Iterable[Any]) -> Iterator[Any]:
        """As `map`, in the order in which the calls finish."""
        self._start_over(fn, values)
        return self._results(self.get_next_unordered)

    def _start_over(self, fn: _Starter, values: Iterable[Any]) -> None:
        while self._started:  # earlier values still run, but nobody waits for them
            self._give_next_value(self._started.popleft().actor)
        for value in values:
            self.submit(fn, value)

    def _results(self, take: Callable[[], Any]) -> Iterator[Any]:
        while self.has_next():
            yield take()

    def submit(self, fn: _Starter, value: Any) -> None:
        if self._idle_actors:
            result = fn(self._idle_actors[-1], value)
            self._started.append(_Started(self._idle_actors.pop(), result))
        else:
            self._pending_submits.append(_Waiting(fn, value))

    def has_next(self) -> bool:
        return bool(self._started or self._pending_submits)

    def get_next(self, timeout: float | None = None, ignore_if_timedout: bool = False) -> Any:
        """The oldest result. With `ignore_if_timedout`, a call that runs out of time is given up."""
        self._check_has_calls()
        return self._collect([self._started[0]], timeout, ignore_if_timedout)

    def get_next_unordered(self, timeout: float | None = None, ignore_if_timedout: bool = False) -> Any:
        """Whichever result is ready first."""
        self._check_has_calls()
        return self._collect(list(self._started), timeout, ignore_if_timedout)

    def _check_has_calls(self) -> None:
        if self._pending_submits and not self._started:
            raise RayActorError(f"the pool has no live actor for {len(self._pending_submits)} waiting values")
        if not self._started:
            raise StopIteration("No more results: all have been taken")

    def _collect(self, calls: list[_Started], timeout: float | None, may_give_up: bool) -> Any:
        index = _first_finished(calls, timeout)
        if index is None:
            if not may_give_up:
                raise TimeoutError(f"Timed out: no result came within {timeout} s")
            self._give_next_value(self._started.popleft().actor)
            raise TimeoutError(
                f"Timed out: no result came within {timeout} s, so the oldest call is given up and ignored"
            )
        call = calls[index]
        del self._started[index]
        has_died = False
        try:
            if call.error is not None:
                raise call.error
            return get(call.result)
        except ActorDiedError as error:
            has_died = type(error) is ActorDiedError  # a subclass comes from the method, whose actor lives
            raise
        finally:
            if not has_died:
                self._give_next_value(call.actor)

    def _give_next_value(self, actor: Any) -> None:
        """Give a free actor the oldest waiting value, if there is one."""
        if not self._pending_submits:
            self._idle_actors.append(actor)
            return
        waiting = self._pending_submits.popleft()
        try:
            self._started.append(_Started(actor, waiting.fn(actor, waiting.value())))
        except Exception as error:  # raised when this value's result is asked for, and not before
            if is_interrupt(error):
                raise
            self._started.append(_Started(actor, None, error))

    def has_free(self) -> bool:
        return bool(self._idle_actors)

    def pop_idle(self) -> Any:
        """Take an idle actor out of the pool. None if there is none."""
        return self._idle_actors.pop() if self._idle_actors else None

    def push(self, actor: Any) -> None:
        if actor in (*self._idle_actors, *(call.actor for call in self._started)):
            raise ValueError(f"{actor!r} is already in this pool")
        self._give_next_value(actor)


def _first_finished(calls: list[_Started], timeout: float | None) -> int | None:
    for index, call in enumerate(calls):
        if call.error is not None:
            return index
    refs = [call.ref for call in calls]
    ready, _ = wait(refs, timeout=timeout)
    return refs.index(ready[0]) if ready else None
