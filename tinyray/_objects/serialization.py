"""Pickles values, and finds the refs and the large buffers inside them."""

from __future__ import annotations

import marshal
import pickle
import threading
from collections.abc import Callable, Iterable, Sequence
from types import CodeType
from typing import Any, NamedTuple

import cloudpickle

from tinyray._model.payloads import INLINE_LIMIT, Failure
from tinyray._objects.classes import load_class, reusable_pickle
from tinyray.exceptions import RaySystemError

Buffer = bytes | memoryview

ATOMS = frozenset({type(None), bool, int, float, str})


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
    def reducer_override(self, value: object) -> object:
        if type(value) is CodeType:  # cloudpickle drops the file's name, which tracebacks and coverage need
            return marshal.loads, (marshal.dumps(value),)
        if custom := _custom.get(type(value)):
            return _call, (custom[1], custom[0](value))
        return super().reducer_override(value)


def dump_code(value: object) -> bytes:
    """A pickle that stands alone. A ref inside it stays pinned for good."""
    chunks: list[bytes] = []
    CodePickler(_Sink(chunks), protocol=5).dump(value)
    return b"".join(chunks)


class _Pickler(CodePickler):
    def __init__(self) -> None:
        self.chunks: list[Any] = []
        self.buffers: list[pickle.PickleBuffer] = []
        self.refs: list[Reference] = []
        super().__init__(_Sink(self.chunks), protocol=5, buffer_callback=self.buffers.append)

    def reducer_override(self, value: object) -> object:
        if isinstance(value, Reference):
            self.refs.append(value)
            return _ref_at, (len(self.refs) - 1,)
        if isinstance(value, type) and (pickled := reusable_pickle(value, dump_code)):
            return load_class, (pickled,)
        return super().reducer_override(value)


# Making a pickler costs more than a small dump. A pool serves threads and re-entrant calls alike.
_idle_picklers: list[_Pickler] = []
_dump = pickle.Pickler.dump


def dump(value: object) -> bytes | Pickled:
    """Plain bytes, unless the value is large or holds buffers or refs."""
    if type(value) in ATOMS and len(data := pickle.dumps(value, 5)) <= INLINE_LIMIT:
        return data
    try:
        pickler = _idle_picklers.pop()
    except IndexError:
        pickler = _Pickler()
    _dump(pickler, value)
    chunks = pickler.chunks
    result: bytes | Pickled
    if len(chunks) == 1 and not pickler.buffers and not pickler.refs and len(chunks[0]) <= INLINE_LIMIT:
        result = chunks[0]
    else:
        result = Pickled([*map(_flat, chunks)], [b.raw() for b in pickler.buffers], pickler.refs[:])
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
    outer = getattr(_loading, "refs", ())
    _loading.refs = refs
    try:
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
        return RaySystemError(f"a task's error would not unpickle: {problem!r}")
    return error
