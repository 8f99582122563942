"""Turns users' values into payloads and back. All of it is user stages, on the users' own threads."""

from __future__ import annotations

import contextlib
import functools
import pickle
from collections.abc import Callable, Sequence
from typing import Any

from tinyray._boundary import is_inside, is_interrupt
from tinyray._core_worker.failures import mark_fetched
from tinyray._core_worker.identity import Identity
from tinyray._core_worker.lineage import Rebuilt
from tinyray._core_worker.ref import ObjectRef, Ref, RefArguments, RefHolder, make_ref, raise_unpickling_error
from tinyray._core_worker.reference_counter import ReferenceCounter
from tinyray._core_worker.store_client import DriverMoved
from tinyray._model.members import Peer
from tinyray._model.payloads import INLINE_LIMIT, Failure, Inline, Payload, RefName, Stored
from tinyray._objects.serialization import ATOMS, Buffer, Pickled, dump, load, load_error
from tinyray._wire.loop import Loop

Views = Sequence[Buffer]

NO_ARGUMENTS: tuple[bytes, RefArguments, None] = (b"", (), None)

_ONLY_BYTES = frozenset({bytes})


class Values:
    def __init__(
        self,
        holder: RefHolder,
        me: Identity,
        loop: Loop,
        references: ReferenceCounter,
        write: Callable[[Stored, Pickled], Stored],
        open: Callable[[Sequence[Stored], float | None], Sequence[Views]],
    ) -> None:
        """`write` and `open` reach the store, and block."""
        self.open = open
        self._holder = holder
        self._me = me
        self._loop = loop
        self._references = references
        self._write = write

    def put(self, value: object) -> Ref:
        return self._own(pickle_or_explain(value, "the put value"))

    def _own(self, pickled: bytes | Pickled, inline: bool = False) -> Ref:
        me = self._me
        ref: Ref = make_ref(self._holder, me.id_prefix + (next(me.id_numbers) << 32).to_bytes(12), me.peer)
        if isinstance(pickled, bytes):
            ref._payload = pickled
            return ref
        ref._nested = pickled.refs
        if inline or sum(pickled.sizes) <= INLINE_LIMIT or is_inside():  # a finalizer cannot wait for room
            ref._payload = self._inline(pickled)
            return ref
        while True:
            stored = ref._payload = Stored(ref._id, me.node.ref, me.peer, pickled.sizes, self._names(pickled))
            self._loop.commit(functools.partial(self._free_with, ref, stored))
            with contextlib.suppress(DriverMoved):
                ref._payload = self._write(stored, pickled)
                return ref

    def _free_with(self, ref: Ref, stored: Stored) -> None:
        """Have the block freed with the ref. This comes before the write, so that an interrupt leaks none."""
        self._references.track(ref).stored = stored

    def result(self, pickled: bytes | Pickled, key: bytes, owner: Peer, keys: list[bytes]) -> Payload:
        """If it goes to the store, its key first goes in `keys`, so that it is freed even if never sent."""
        if isinstance(pickled, bytes):
            return pickled
        if sum(pickled.sizes) <= INLINE_LIMIT:
            return self._inline(pickled)
        stored = Stored(key, self._me.node.ref, owner, pickled.sizes, self._names(pickled))
        keys.append(key)
        return self._write(stored, pickled)

    def arguments(
        self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], *, inline: bool = False
    ) -> tuple[Payload, RefArguments, Ref | None]:
        """Their payload, the refs among them, and what has to be pinned while the call is pending."""
        if not args and not kwargs:
            return NO_ARGUMENTS
        is_plain = not kwargs and ATOMS.issuperset(map(type, args))
        if is_plain and len(data := pickle.dumps((args, kwargs), 5)) <= INLINE_LIMIT:
            return data, (), None
        refs: RefArguments = ()
        if ObjectRef in map(type, args) or (kwargs and ObjectRef in map(type, kwargs.values())):
            keyed: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
            refs = [(key, arg) for key, arg in keyed if type(arg) is ObjectRef]
            self.check_refs([ref for _, ref in refs])
            args = tuple(None if type(arg) is ObjectRef else arg for arg in args)
            kwargs = {key: None if type(arg) is ObjectRef else arg for key, arg in kwargs.items()}
        pickled = pickle_or_explain((args, kwargs), "the argument of ", name)
        if isinstance(pickled, bytes):
            return pickled, refs, None
        holder = self._own(pickled, inline)
        assert holder._payload is not None
        return holder._payload, refs, holder

    def check_refs(self, refs: Sequence[Ref]) -> None:
        for ref in refs:
            if ref._worker is not self._holder:
                raise ValueError(f"{ref!r} belongs to an earlier session or none, so its owner is unknown")

    def _inline(self, value: Pickled) -> Inline:
        return Inline(b"".join(value.chunks), tuple(map(bytes, value.buffers)), self._names(value))

    def _names(self, value: Pickled) -> tuple[RefName, ...]:
        """The refs inside a value, as another process will know them."""
        if not value.refs:
            return ()
        self.check_refs(value.refs)
        if untracked := [ref for ref in value.refs if ref._tracker is None]:
            self._loop.commit(lambda: list(map(self._references.track, untracked)))
        return tuple((ref._id, ref._owner) for ref in value.refs)

    def of_all(self, refs: Sequence[Ref], seconds: float | None) -> list[Any]:
        """The values of refs that are ready. If any has failed, the others need not be ready."""
        payloads: list[Any] = [ref._payload for ref in refs]
        if _ONLY_BYTES.issuperset(map(type, payloads)):
            try:
                return list(map(pickle.loads, payloads))
            except Exception as error:
                raise_unpickling_error(error)
        if failures := [payload for payload in payloads if type(payload) is Failure]:
            for failure in failures:  # one traceback is enough for the whole list
                mark_fetched(failure, for_nurseries=failure is failures[0])
            raise load_error(failures[0])
        stored = [payload for payload in payloads if type(payload) is Stored]
        views = iter(self.open(stored, seconds) if stored else ())
        return [
            unpickle(payload, next(views) if type(payload) is Stored else None, ref._nested)
            for ref, payload in zip(refs, payloads, strict=True)
        ]


def unpickle(payload: Payload, views: Views | None, refs: Sequence[Ref]) -> Any:
    try:
        if type(payload) is bytes:
            return pickle.loads(payload)
        if isinstance(payload, Inline):
            return load(payload.data, payload.buffers, refs)
        assert views is not None
        return load(views[0], views[1:], views.refs if isinstance(views, Rebuilt) else refs)
    except Exception as error:
        raise_unpickling_error(error)


def pickle_or_explain(value: object, what: str, name: str = "") -> bytes | Pickled:
    try:
        return dump(value)
    except Exception as error:
        if is_interrupt(error):
            raise
        raise TypeError(f"Could not serialize {what}{name}: {type(error).__name__}: {error}") from error
