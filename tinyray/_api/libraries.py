"""Finds the libraries that pickled code is going to import, among those that are known to survive a fork."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType

from tinyray._api import checks

_FORK_SAFE = frozenset({"numpy", "pandas", "pyarrow", "scipy", "sklearn", "torch"})
_PASSED_OVER = sys.stdlib_module_names | {"__main__", "cloudpickle", "tinyray"}
# A short string of pickle's, or a name in marshalled code, after its length.
_LIBRARY_NAME = re.compile(rb"[\x8c\xdaZ](?=(.)((?:%s)[\w.]*))" % "|".join(_FORK_SAFE).encode(), re.DOTALL)
# One that is followed by a name in that module and STACK_GLOBAL, or by a call, as for a whole module.
_MODULE_NAME = re.compile(rb"\x8c(.)([\w.]+)\x94(?=(?:\x8c.[\w.]+\x94|h.)\x93|\x85\x94R)", re.DOTALL)
_MOST_MODULES = 200


def check_warm_imports(value: object) -> tuple[str, ...] | None:
    """The modules that `init` names beside the usual ones, or None if no worker is to be warm."""
    if value is None or isinstance(value, bool):
        return None if value is False else ()
    names = checks.strings("warm_imports", list(value) if isinstance(value, tuple) else value)
    for name in names:
        if name == "__main__" or not all(map(str.isidentifier, name.split("."))):
            raise ValueError(f"warm_imports takes modules as `import` names them, not {name!r}")
    return tuple(names)


def needed_by(pickled: bytes) -> tuple[str, ...]:
    """Only those that this process has imported count. A wrong guess costs time and nothing else.

    A pickle names the modules of its globals, and those that its code imports.
    """
    if _FORK_SAFE.isdisjoint(sys.modules):
        return ()
    # A function that travels by value names its module too, and so a user's module needs better evidence.
    names = [name for name in _texts(_LIBRARY_NAME, pickled) if name.partition(".")[0] in _FORK_SAFE]
    names += _texts(_MODULE_NAME, pickled).difference(names)
    seen, needed, followed = set(names), [], 0
    for name in names:
        package, module = name.partition(".")[0], sys.modules.get(name)
        if type(module) is not ModuleType or package in _PASSED_OVER:
            continue
        if package in _FORK_SAFE:
            if "-packages/" in (vars(module).get("__file__") or ""):  # and not a user's file of that name
                needed.append(name)
        elif (followed := followed + 1) <= _MOST_MODULES:
            names += (more := set(_imported_by(module)) - seen)
            seen |= more
    return tuple(sorted(needed))


def _texts(pattern: re.Pattern[bytes], pickled: bytes) -> set[str]:
    return {text[: size[0]].decode() for size, text in pattern.findall(pickled) if len(text) >= size[0]}


def _imported_by(module: ModuleType) -> Iterator[str]:
    """Its own submodules are left out: they are among its names whoever imported them."""
    for value in list(vars(module).values()):
        kind = type(value)  # `isinstance` would wake a lazy proxy
        if kind is ModuleType:
            name = vars(value).get("__name__", "")
            if not name.startswith(f"{module.__name__}."):
                yield name
        elif (kind is FunctionType or issubclass(kind, type)) and isinstance(value.__module__, str):
            yield value.__module__
