"""Sends the classes that cannot be imported, such as those of the script.

A process has one class for each original, so that `isinstance` works. If that class is a copy, each arrival
brings it up to date with its sender. If the process defined the class itself, an arrival leaves it alone.

Pickling and rebuilding a class costs far more than a call. So each state of a class gets a version: the
sender reuses the pickle of a version, and the receiver skips a version that it already has.
"""

from __future__ import annotations

import contextvars
import enum
import functools
import os
import pickle
import sys
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import cloudpickle
from cloudpickle import cloudpickle as internals

from tinyray._boundary import is_interrupt
from tinyray._model.recent import Recent
from tinyray._objects import lazy_annotations
from tinyray._objects.class_snapshot import Changeable, Snapshot, is_by_value, is_found
from tinyray._objects.errors import Reduced

T = TypeVar("T")

# A finalizer or a signal handler may pickle a class while its own thread holds this lock.
internals._DYNAMIC_CLASS_TRACKER_LOCK = threading.RLock()

_HOOK = "__init_subclass__"
_ENUM_FIELDS = ("_name_", "__objclass__", "_sort_order_")


class _Version(NamedTuple):
    stamp: bytes
    snapshot: Snapshot  # which keeps the class alive, and so its id unique


class _Origin(weakref.ref[type]):
    is_own = False
    received_names: frozenset[str] = frozenset()


_versions: Recent[int, _Version] = Recent(256)  # by the id of the class
_pickles: Recent[bytes, bytes] = Recent(256)  # by stamp
_loaded: Recent[bytes, weakref.ref[type]] = Recent(1024)  # by pickle
_origins: dict[int, _Origin] = {}  # by the id of the class
_is_local_load = contextvars.ContextVar("is_local_load", default=False)


def _set_origin(cls: type, is_own: bool) -> _Origin:
    # The callback is a C function, since Python drops an interrupt that is raised in one.
    origin = _Origin(cls, functools.partial(_origins.pop, id(cls)))
    origin.is_own = is_own
    _origins[id(cls)] = origin
    return origin


def keep(*classes: type) -> None:
    """Treat these classes and their bases as this process's own from now on."""
    for cls in classes:
        for base in cls.__mro__:
            _set_origin(base, is_own=True)


def copies() -> list[type]:
    return [cls for origin in _origins.copy().values() if not origin.is_own and (cls := origin()) is not None]


def without_updates(load: Callable[[], T]) -> T:
    """Load what this process has pickled for itself, and leave all classes as they are."""
    context = contextvars.copy_context()
    context.run(_is_local_load.set, True)
    return context.run(load)


def _may_update(cls: type) -> bool:
    if origin := _origins.get(id(cls)):
        is_own = origin.is_own
    else:
        # Plain cloudpickle has sent or made it. Its copies are in no module, and have lost their full names.
        is_own = is_found(cls) or "<locals>" in cls.__qualname__
    return not is_own and not _is_local_load.get()


def reduce_class(cls: type, reduce: Callable[[type], Any]) -> Any:
    """Amends what cloudpickle's `reduce` makes of a class."""
    if cls not in internals._DYNAMIC_CLASS_TRACKER_BY_CLASS and is_by_value(cls):
        _set_origin(cls, is_own=True)
    reduced = reduce(cls)
    if reduced is NotImplemented or len(reduced) < 6:
        return reduced
    make, (*arguments, tracking_id, _), (attributes, _) = reduced[:3]
    attributes, members = lazy_annotations.of_class(cls) | attributes, {}
    if issubclass(cls, enum.Enum):
        for name, member in cls.__members__.items():
            attributes.pop(name, None)
            fields = {key: value for key, value in vars(member).items() if key not in _ENUM_FIELDS}
            members[name] = fields
        arguments[3] = {name: member._value_ for name, member in cls.__members__.items()}  # aliases too
    else:
        # Without its slots, a copy would send back instances with a `__dict__` that the original lacks.
        has_slots = "__slots__" in vars(cls) and not issubclass(cls, tuple)  # NamedTuple sets its own
        slots = {"__slots__": vars(cls)["__slots__"]} if has_slots else {}
        arguments[3] = {**arguments[3], **slots, "__qualname__": cls.__qualname__}
    state = attributes, members, _stamp(cls)
    return _find_or_make, (tracking_id, make, tuple(arguments)), state, None, None, _update


def reduce_to_id(cls: type) -> Any:
    """For a receiver that is known to have the class."""
    return _find, (internals._DYNAMIC_CLASS_TRACKER_BY_CLASS[cls],)


def _find(tracking_id: str) -> Any:
    return internals._DYNAMIC_CLASS_TRACKER_BY_ID[tracking_id]


def _find_or_make(tracking_id: str, make: Callable[..., type], arguments: tuple[Any, ...]) -> type:
    # Looked for first, since making a class runs its bases' `__init_subclass__`.
    cls: type | None = internals._DYNAMIC_CLASS_TRACKER_BY_ID.get(tracking_id)
    if cls is None:
        made = _make(make, *arguments)
        _set_origin(made, is_own=False)
        cls = internals._lookup_class_or_track(tracking_id, made)
    assert cls is not None
    return cls


def _make(make: Any, *arguments: Any) -> Any:
    """The class is empty at first, which a script's metaclass or `__init_subclass__` may not accept.

    Then it is made without them: what they did to the original arrives with its attributes.
    """
    try:
        return make(*arguments, None, None)
    except Exception as problem:
        if is_interrupt(problem) or make is not internals._make_skeleton_class:
            raise
        meta, name, bases, names = arguments
        ancestors = {cls for base in types.resolve_bases(bases) for cls in base.__mro__}
        hooks = {cls: vars(cls)[_HOOK] for cls in ancestors if _HOOK in vars(cls) and cls in copies()}
        if not hooks and not is_by_value(meta):
            raise
    imported = next(cls for cls in meta.__mro__ if issubclass(cls, type) and not is_by_value(cls))
    try:
        for cls in hooks:
            type.__delattr__(cls, _HOOK)
        return make(functools.partial(imported.__new__, meta), name, bases, names, None, None)
    finally:
        for cls, hook in hooks.items():
            type.__setattr__(cls, _HOOK, hook)


def _update(cls: type, state: tuple[dict[str, Any], dict[str, dict[str, Any]], bytes | None]) -> None:
    attributes, members, stamp = state
    if not _may_update(cls) or (stamp and stamp == _stamp(cls)):
        return
    origin = _origins.get(id(cls)) or _set_origin(cls, is_own=False)
    earlier = origin.received_names
    origin.received_names = earlier.union(attributes)  # first, in case the update is interrupted
    for name, value in attributes.items():
        try:
            internals._class_setstate(cls, ({name: value}, {}))
        except (AttributeError, TypeError) as problem:  # its metaclass freezes it
            if is_interrupt(problem):
                raise
            type.__setattr__(cls, name, value)
    if "__firstlineno__" in attributes:  # which setting `__module__` removes
        type.__setattr__(cls, "__firstlineno__", attributes["__firstlineno__"])
    for name in earlier.difference(attributes).intersection(vars(cls)):  # the sender has deleted these
        type.__delattr__(cls, name)
    origin.received_names = frozenset(attributes)
    for name, fields in members.items():
        vars(vars(cls)["_member_map_"][name]).update(fields)


def _stamp(cls: type) -> bytes | None:
    """The stamp of its version, unless the class has changed since."""
    version = _versions.get(id(cls))
    return version.stamp if version and version.snapshot.is_current() else None


def _new_version(cls: type, stamp: bytes) -> _Version | None:
    try:
        version = _versions[id(cls)] = _Version(stamp, Snapshot(cls))
    except Changeable:
        return None
    return version


def _version(cls: type) -> _Version | None:
    version = _versions.get(id(cls))
    return version if version and version.snapshot.is_current() else _new_version(cls, os.urandom(12))


def reusable_pickle(cls: type, dump: Callable[[object], bytes]) -> tuple[bytes, bytes] | None:
    """The arguments of `load_class`. None if the class has to be pickled in the ordinary way."""
    if (id(cls) not in _versions and not is_by_value(cls)) or not (version := _version(cls)):
        return None
    if (pickled := _pickles.get(version.stamp)) is None:
        others = [(other, _version(other)) for other in version.snapshot.classes[1:]]
        stamps = [(cls, version.stamp), *((other, known.stamp) for other, known in others if known)]
        pickled = _pickles[version.stamp] = dump(Reduced(_record_versions, (stamps,)))
    return pickled, version.stamp


def _record_versions(stamps: list[tuple[type, bytes]]) -> type:
    for cls, stamp in stamps:
        if _may_update(cls) and stamp != _stamp(cls):
            _new_version(cls, stamp)
    return stamps[0][0]


def load_class(pickled: bytes, stamp: bytes | None = None) -> type:
    cls = known() if (known := _loaded.get(pickled)) else None
    if cls is not None and (not _may_update(cls) or (stamp and stamp == _stamp(cls))):
        return cls
    loaded: type = pickle.loads(pickled)
    _loaded[pickled] = weakref.ref(loaded)
    return loaded


def ship_main_by_value() -> None:
    """In a child of `multiprocessing` the script has another name, which no worker could import either."""
    main = sys.modules.get("__main__")
    if main and main.__name__ == "__mp_main__":
        cloudpickle.register_pickle_by_value(main)
