"""Pickles values, and finds the refs and the large buffers inside them."""

from __future__ import annotations

import copyreg
import pickle
import threading
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import cloudpickle

from tinyray._boundary import is_interrupt
from tinyray._model.payloads import INLINE_LIMIT, Failure
from tinyray._objects import arrays, classes, errors, lazy_annotations, reducers
from tinyray._objects.class_snapshot import is_plainly_importable
from tinyray.exceptions import RaySystemError, _pickle_causes_with

Buffer = bytes | memoryview

ATOMS = frozenset({type(None), bool, int, float, str})

_REDUCERS_BY_MODULE = {**arrays.REDUCERS, "pydantic_core._pydantic_core": reducers.reduce_pydantic}

_custom: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {}


def register_serializer(
    cls: type, *, serializer: Callable[[Any], Any], deserializer: Callable[[Any], Any]
) -> None:
    """Send instances of exactly `cls` as `serializer(instance)`. It holds for this process only."""
    if not (isinstance(cls, type) and callable(serializer) and callable(deserializer)):
        raise TypeError("register_serializer() takes a class and two functions")
    _custom[cls] = serializer, deserializer


def deregister_serializer(cls: type) -> None:
    _custom.pop(cls, None)


def _call(deserializer: Callable[[Any], Any], state: object) -> object:
    return deserializer(state)


class Reference:
    """The base of `ObjectRef`. Inside a value it is pickled as an index into a list that travels beside."""

    __slots__ = ()


class Pickled(NamedTuple):
    chunks: list[Buffer]  # the pickle, in pieces, so that large bytes are not copied on the way
    buffers: list[memoryview]
    refs: list[Any]

    @property
    def sizes(self) -> tuple[int, ...]:
        return sum(map(len, self.chunks)), *map(len, self.buffers)


class _Sink:
    def __init__(self, chunks: list[Any]) -> None:
        self.write = chunks.append


class CodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle, with the custom serializers and without some of its gaps."""

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if custom := _custom.get(kind):
            return _call, (custom[1], custom[0](value))
        if reduce := reducers.BY_TYPE.get(kind):
            return reduce(value)
        if lazy_annotations.IN_USE and kind is FunctionType and lazy_annotations.needs_care(value):
            return lazy_annotations.reduce_function(value, self._dynamic_function_reduce)
        return super().reducer_override(value)


class _StandalonePickler(CodePickler):
    """Adds tinyray's own ways with classes, exceptions and arrays."""

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind not in _custom:
            if issubclass(kind, type):
                return classes.reduce_class(value, super().reducer_override)
            if issubclass(kind, BaseException):
                return self._reduce_error(value)
            if (reduce := _REDUCERS_BY_MODULE.get(kind.__module__)) and kind not in copyreg.dispatch_table:
                return reduce(value)
        return super().reducer_override(value)

    def _reduce_error(self, error: BaseException) -> Any:
        return errors.reduce_error(error, _trial_copy)


def dump_code(value: object) -> bytes:
    """A pickle that stands alone. A ref inside it stays pinned for good."""
    chunks: list[bytes] = []
    _StandalonePickler(_Sink(chunks), protocol=5).dump(value)
    return b"".join(chunks)


_pickle_causes_with(dump_code)


class ValuePickler(_StandalonePickler):
    """Keeps refs and buffers out of the pickle."""

    def __init__(self) -> None:
        self.chunks: list[Any] = []
        self.buffers: list[pickle.PickleBuffer] = []
        self.refs: list[Reference] = []
        super().__init__(_Sink(self.chunks), protocol=5, buffer_callback=self.buffers.append)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if (kind is FunctionType or kind is type) and is_plainly_importable(value):
            return NotImplemented  # a shortcut: the base classes would say the same
        if issubclass(kind, Reference):
            return self._set_aside(value)
        if issubclass(kind, type) and (reusable := classes.reusable_pickle(value, dump_code)):
            return classes.load_class, reusable
        return super().reducer_override(value)

    def _set_aside(self, value: Any) -> Any:
        self.refs.append(value)
        return _ref_at, (len(self.refs) - 1,)

    def pickled(self) -> Pickled:
        return Pickled([*map(_flat, self.chunks)], [b.raw() for b in self.buffers], self.refs[:])


class _TrialPickler(ValuePickler):
    def _reduce_error(self, error: BaseException) -> Any:
        return self._set_aside(error)  # every exception pickles, and this one may be the one on trial


def _trial_copy(value: object) -> Any:
    pickler = _TrialPickler()
    pickler.dump(value)
    chunks, buffers, refs = pickler.pickled()
    return classes.without_updates(lambda: load_as_given(b"".join(chunks), buffers, refs))


# Making a pickler costs more than a small dump. A pool serves threads and re-entrant calls alike.
# A pickler goes back only when it is clean, so one that an exception has interrupted is dropped.
_idle_picklers: list[ValuePickler] = []
_dump = pickle.Pickler.dump


def dump(value: object) -> bytes | Pickled:
    """Plain bytes, unless the value is large or holds buffers or refs."""
    if type(value) in ATOMS and len(data := pickle.dumps(value, 5)) <= INLINE_LIMIT:
        return data
    try:
        pickler = _idle_picklers.pop()
    except IndexError:
        pickler = ValuePickler()
    _dump(pickler, value)
    chunks = pickler.chunks
    result: bytes | Pickled
    if len(chunks) == 1 and not pickler.buffers and not pickler.refs and len(chunks[0]) <= INLINE_LIMIT:
        result = chunks[0]
    else:
        result = pickler.pickled()
        pickler.buffers.clear()
        pickler.refs.clear()
    is_small = len(chunks) == 1 and len(chunks[0]) < 4096  # a memo that has grown is slow to clear
    chunks.clear()
    pickler.clear_memo()
    pickler.globals_ref.clear()
    if is_small:
        _idle_picklers.append(pickler)
    return result


def _flat(chunk: Any) -> Buffer:
    return chunk if isinstance(chunk, bytes) else memoryview(chunk).cast("B")


_loading = threading.local()


def load(data: Buffer, buffers: Iterable[Buffer], refs: Sequence[Reference]) -> Any:
    """Arrays come out read-only, and aligned to 64 bytes."""
    return load_as_given(data, map(arrays.aligned, buffers), refs)


def load_as_given(data: Buffer, buffers: Iterable[Buffer], refs: Sequence[Reference]) -> Any:
    outer = getattr(_loading, "refs", ())
    try:
        _loading.refs = refs
        return pickle.loads(data, buffers=buffers)
    finally:
        _loading.refs = outer


def _ref_at(index: int) -> Reference:
    ref: Reference = _loading.refs[index]
    return ref


def dump_error(error: BaseException) -> Failure:
    return Failure(dump_code(error))


def load_error(failure: Failure) -> BaseException:
    try:
        error: BaseException = pickle.loads(failure.data)
    except Exception as problem:
        if is_interrupt(problem):
            raise
        return RaySystemError(f"a task's error would not unpickle: {problem!r}")
    return error
