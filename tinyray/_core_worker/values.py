"""Turns users' values into payloads and back, on the users' own threads."""

from __future__ import annotations

import contextlib
import math
import pickle
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

import trio

from tinyray._core_worker.lineage import Rebuilt
from tinyray._core_worker.ref import ObjectRef, Ref
from tinyray._core_worker.shared_memory import DriverMoved
from tinyray._model.members import Peer
from tinyray._model.payloads import INLINE_LIMIT, Failure, Inline, Payload, Stored
from tinyray._objects.serialization import ATOMS, Buffer, Pickled, dump, load, load_error
from tinyray.exceptions import GetTimeoutError, ObjectLostError, RaySystemError

if TYPE_CHECKING:
    from tinyray._core_worker.blocking import BlockingClient

Views = Sequence[Buffer]
RefArguments = Sequence[tuple[int | str, Ref]]

NO_ARGUMENTS = b""

_ONLY_BYTES = frozenset({bytes})
_LEAST_FETCH_SECONDS = 1.0  # a value that exists is not failed by `timeout=0`


class Values:
    def __init__(self, client: BlockingClient) -> None:
        self._client = client

    def put(self, value: object) -> Ref:
        pickled = pickle_or_explain(value, "the put value")
        if not isinstance(pickled, bytes):
            return self._own(pickled)
        ref = self._client.new_ref()
        ref._payload = pickled
        return ref

    def _own(self, pickled: Pickled) -> Ref:
        client = self._client
        ref = client.new_ref()
        ref._nested = pickled.refs
        if sum(pickled.sizes) <= INLINE_LIMIT:
            ref._payload = client.describe_inline(pickled)
            return ref
        while True:
            stored = ref._payload = client.describe_stored(pickled, ref._id, client.peer)
            with client.guard:  # first, so that the block is freed even if the writing is interrupted
                client.ownership.track(ref).stored = stored
            with contextlib.suppress(DriverMoved):
                client.shared_memory.write(stored, pickled)
                return ref

    def result(self, pickled: Pickled, key: bytes, owner: Peer) -> Inline | Stored:
        if sum(pickled.sizes) <= INLINE_LIMIT:
            return self._client.describe_inline(pickled)
        stored = self._client.describe_stored(pickled, key, owner)
        self._client.shared_memory.write(stored, pickled)
        return stored

    def arguments(
        self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], *, inline: bool = False
    ) -> tuple[Payload, RefArguments, Ref | None]:
        """Their payload, the refs among them, and what has to be pinned while the call is pending."""
        if not args and not kwargs:
            return NO_ARGUMENTS, (), None
        is_plain = not kwargs and ATOMS.issuperset(map(type, args))
        if is_plain and len(data := pickle.dumps((args, kwargs), 5)) <= INLINE_LIMIT:
            return data, (), None
        refs: RefArguments = ()
        if ObjectRef in map(type, args) or (kwargs and ObjectRef in map(type, kwargs.values())):
            keyed: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
            refs = [(key, arg) for key, arg in keyed if type(arg) is ObjectRef]
            self._client.check_refs([ref for _, ref in refs])
            args = tuple(None if type(arg) is ObjectRef else arg for arg in args)
            kwargs = {key: None if type(arg) is ObjectRef else arg for key, arg in kwargs.items()}
        pickled = pickle_or_explain((args, kwargs), "the argument of ", name)
        if isinstance(pickled, bytes):
            return pickled, refs, None
        if inline:
            holder = self._client.new_ref()
            holder._payload, holder._nested = self._client.describe_inline(pickled), pickled.refs
        else:
            holder = self._own(pickled)
        assert holder._payload is not None
        return holder._payload, refs, holder

    def of_all(self, refs: Sequence[Ref], seconds: float | None) -> list[Any]:
        """The values of refs that are ready. If any has failed, the others need not be ready."""
        payloads: list[Any] = [ref._payload for ref in refs]
        if _ONLY_BYTES.issuperset(map(type, payloads)):
            try:
                return list(map(pickle.loads, payloads))
            except Exception as error:
                raise _unpickling_failed(error) from error
        stored = []
        for ref in refs:
            if type(payload := ref._payload) is not bytes:
                if isinstance(payload, Failure):
                    self.of(ref)
                elif isinstance(payload, Stored):
                    stored.append(payload)
        if not stored:
            return [self.of(ref) for ref in refs]
        views = iter(self.open(stored, seconds))
        return [self.of(ref, next(views) if type(ref._payload) is Stored else None) for ref in refs]

    def open(self, stored: Sequence[Stored], seconds: float | None = None) -> Sequence[Views]:
        client = self._client

        async def in_time(
            open_all: Callable[[Sequence[Stored]], Awaitable[Sequence[Views]]],
        ) -> Sequence[Views]:
            with trio.move_on_after(math.inf if seconds is None else max(seconds, _LEAST_FETCH_SECONDS)):
                return await open_all(stored)
            raise GetTimeoutError("get() timed out while the object was being copied or rebuilt")

        with contextlib.suppress(ObjectLostError):
            return client.loop.run(in_time, client.shared_memory.open)
        with client.lending_cpu():  # the tasks that rebuild it may need this very CPU
            return client.loop.run(in_time, client.lineage.open)

    def of(self, ref: Ref, views: Views | None = None) -> Any:
        payload = ref._payload
        if type(payload) is Failure:
            self._client.open_nursery()
            self._client.families.delivered(payload)
            raise load_error(payload)
        assert payload is not None
        return unpickle(payload, views, ref._nested)


def unpickle(payload: Payload, views: Views | None, refs: Sequence[Ref]) -> Any:
    try:
        if type(payload) is bytes:
            return pickle.loads(payload)
        if isinstance(payload, Inline):
            return load(payload.data, payload.buffers, refs)
        assert views is not None
        return load(views[0], views[1:], views.refs if isinstance(views, Rebuilt) else refs)
    except Exception as error:
        raise _unpickling_failed(error) from error


def _unpickling_failed(error: Exception) -> RaySystemError:
    return RaySystemError(f"a value would not unpickle: {type(error).__name__}: {error}")


def pickle_or_explain(value: object, what: str, name: str = "") -> bytes | Pickled:
    try:
        return dump(value)
    except Exception as error:
        raise TypeError(f"Could not serialize {what}{name}: {type(error).__name__}: {error}") from error
