"""Gives the functions that one process of a pool runs the same globals, as `multiprocessing` does.

A function of the script is pickled with the globals that it uses, and normally gets a dict of its own for
them. Here all functions of a module share one dict. A global that the process has changed, by assignment
or in place, stays as it is from then on, and so does a class. Every other global takes the value
that the sender has at each call.
"""

from __future__ import annotations

import hashlib
import threading
from types import FunctionType
from typing import Any

from tinyray._objects import classes
from tinyray._objects.errors import Reduced
from tinyray._objects.serialization import ValuePickler
from tinyray.util._captured import Captured, CopyPickler, capture

_loading = threading.local()


class SharingPickler(CopyPickler):
    """`sent` collects the classes, which must stay alive here, since results name them by id."""

    def __init__(self, sent: set[type]) -> None:
        super().__init__()
        self._sent = sent

    def reducer_override(self, value: Any) -> Any:
        if issubclass(type(value), type):
            self._sent.add(value)
            # Skip `ValuePickler`'s cached pickle of a class, whose methods would get globals of their own.
            return super(ValuePickler, self).reducer_override(value)
        reduced = super().reducer_override(value)
        if type(value) is not FunctionType or reduced is NotImplemented:
            return reduced
        make, (code, base, *arguments), state, _, _, set_state = reduced
        if "__name__" not in base:
            return reduced
        shared = Reduced(_module_globals, (base,))
        return make, (code, shared, *arguments), (base["__name__"], set_state, state), None, None, _set_state


def _module_globals(base: dict[str, Any]) -> dict[str, Any]:
    names: dict[str, Any] = _loading.globals.modules.setdefault(base["__name__"], base)
    return names


def _set_state(function: FunctionType, parts: tuple[str, Any, Any]) -> None:
    module, set_state, (attributes, slots) = parts
    slots["__globals__"] = _loading.globals.accepted(module, slots["__globals__"])
    set_state(function, (attributes, slots))


class SharedGlobals:
    """The receiving side, in one process."""

    def __init__(self) -> None:
        self.modules: dict[str, dict[str, Any]] = {}
        self._received: dict[tuple[str, str], tuple[object, bytes | None]] = {}  # value and fingerprint
        self._arriving: dict[tuple[str, str], object] = {}
        self._classes: set[type] = set()  # those that came from the sender
        self._class_fingerprints: dict[
            type, bytes | None
        ] = {}  # of those among them that are still unchanged

    def open(self, captured: Captured) -> Any:
        for cls, fingerprint in list(self._class_fingerprints.items()):
            if _class_fingerprint(cls) != fingerprint:
                classes.keep(cls)
                del self._class_fingerprints[cls]
        earlier = {*classes.copies(), *self._classes}
        _loading.globals = self
        try:
            return captured.open()
        finally:
            while self._arriving:
                key, value = self._arriving.popitem()
                self._received[key] = value, _fingerprint(value)
            new = set(classes.copies()) - earlier
            self._classes |= new
            self._class_fingerprints = {
                cls: _class_fingerprint(cls) for cls in (*self._class_fingerprints, *new)
            }

    def accepted(self, module: str, offered: dict[str, Any]) -> dict[str, Any]:
        accepted = {name: value for name, value in offered.items() if self._is_unchanged(module, name)}
        self._arriving.update(((module, name), value) for name, value in accepted.items())
        return accepted

    def _is_unchanged(self, module: str, name: str) -> bool:
        names, key = self.modules[module], (module, name)
        if name not in names or key in self._arriving:
            return True
        known = self._received.pop(key, None)
        return known is not None and known[0] is names[name] and known[1] == _fingerprint(known[0])

    def capture_result(self, value: object) -> Captured:
        return capture(value, "the result", _ResultPickler(self._classes), copy=False)


class _ResultPickler(CopyPickler):
    """Sends the sender's classes back by id: their methods may by now use a global that will not pickle."""

    def __init__(self, known: set[type]) -> None:
        super().__init__()
        self._known = known

    def reducer_override(self, value: Any) -> Any:
        if issubclass(type(value), type) and value in self._known:
            return classes.reduce_to_id(value)
        return super().reducer_override(value)


class _FingerprintPickler(ValuePickler):
    """Its pickles are hashed, never loaded. So `slice` can stand in, to write a class or function by id."""

    def reducer_override(self, value: Any) -> Any:
        if value is not slice and issubclass(type(value), type):
            return slice, (id(value),)
        if type(value) is FunctionType:
            return slice, (id(value),), vars(value) or None
        return super().reducer_override(value)


def _fingerprint(value: object) -> bytes | None:
    """It changes when the value does."""
    pickler = _FingerprintPickler()
    try:
        pickler.dump(value)
    except Exception:  # it did pickle once, so the process has put something into it
        return None
    chunks, buffers, refs = pickler.pickled()
    digest = hashlib.sha1(repr(refs).encode(), usedforsecurity=False)
    for part in (*chunks, *buffers):
        digest.update(part)
    return digest.digest()


def _class_fingerprint(cls: type) -> bytes | None:
    return _fingerprint(
        {name: value for name, value in vars(cls).items() if not name.startswith(("__", "_abc"))}
    )
