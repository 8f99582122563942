"""Stands in for what Ray has and tinyray lacks. It can be imported, subclassed and named in annotations."""

from __future__ import annotations

import functools
from typing import Any, NoReturn

_DEEPEST = 12  # so that a loop such as `while node: node = node.parent` ends


class _Absent(type):
    _path: str

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise unsupported(cls._path)

    # Or Python would iterate by `__getitem__`, which never ends.
    __iter__ = __reversed__ = __contains__ = __call__

    def __getattr__(cls, name: str) -> Any:
        if name.startswith(("_", "pytest")) or "_path" not in vars(cls):
            raise AttributeError(name)
        if cls._path.count(".") >= _DEEPEST:
            raise unsupported(cls._path)
        return absent(f"{cls._path}.{name}")

    def __eq__(cls, other: object) -> bool:
        """A loop that waits for a status to equal a constant that we lack would never end."""
        if cls.__name__.isupper() and isinstance(other, str | int | float):
            raise unsupported(cls._path)
        return cls is other

    __hash__ = type.__hash__

    def __getitem__(cls, parameters: object) -> _Absent:
        return cls


@functools.cache
def absent(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return _Absent(name, (), {"_path": path, "__module__": module})


def unsupported(what: str) -> NotImplementedError:
    return NotImplementedError(
        f"{what} needs real Ray. Here `ray` is tinyray, which has Ray Core's public API but not Ray's "
        "libraries (Data, Train, Tune, RLlib) or internals. Run without the alias; code that imports "
        'tinyray can share that Ray cluster through the Ray engine: tinyray.init(engine="ray").'
    )
