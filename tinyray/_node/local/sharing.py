"""Lets workers run a remote function or class itself, not a copy, so that they see patches and mocks."""

from __future__ import annotations

import io
import pickle
import sys

from tinyray._objects.serialization import CodePickler, Reference, dump_code

_shared: dict[int, object] = {}


class _TrialPickler(CodePickler):
    """Fails as shipping the code would, except over a mock."""

    has_refs = False

    def reducer_override(self, value: object) -> object:
        mock = sys.modules.get("unittest.mock")
        is_ref = issubclass(type(value), Reference)
        self.has_refs |= is_ref
        if is_ref or (mock and issubclass(type(value), mock.NonCallableMock)):
            return object, ()
        return super().reducer_override(value)


def _find(key: int) -> object:
    return _shared[key]


class _Pointer:
    def __init__(self, key: int) -> None:
        self._key = key

    def __reduce__(self) -> tuple[object, ...]:
        return _find, (self._key,)


def share(code: object) -> bytes:
    trial = _TrialPickler(io.BytesIO(), protocol=5)
    trial.dump(code)
    if trial.has_refs or not callable(code):  # each worker must have refs of its own
        return dump_code(code)
    _shared[id(code)] = code
    return pickle.dumps(_Pointer(id(code)))


def forget_shared() -> None:
    _shared.clear()
