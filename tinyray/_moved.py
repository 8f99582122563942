"""Lets a stored pickle name a private module that has since moved.

A stored actor is a pickle, and so are the values inside it, which any code may load. So the old names are
answered by the import system, and not by one unpickler.
"""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

# Each old module, and where its names are now. A package's entry also holds for the modules in it.
_MOVED = {
    "tinyray._alias": ("tinyray._compat.alias",),
    "tinyray._api.cluster": ("tinyray.testing._cluster",),
    "tinyray._api.faults": ("tinyray.testing._faults",),
    "tinyray._api.hosts": ("tinyray._api.context",),
    "tinyray._client": ("tinyray._core_worker",),
    "tinyray._model.labels": ("tinyray._model.resources",),
    "tinyray._state": ("tinyray._observe",),
}


def _new_places(name: str) -> list[str]:
    old = name
    while old and old not in _MOVED:
        old = old.rpartition(".")[0]
    return [new + name.removeprefix(old) for new in _MOVED.get(old, ())]


class _Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.startswith("tinyray.") and _new_places(name):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        for place in reversed(_new_places(module.__name__)):
            names = vars(importlib.import_module(place)).items()
            vars(module).update((name, value) for name, value in names if not name.startswith("__"))


def install() -> None:
    sys.meta_path.insert(0, _Finder())  # first, since an old checkout's empty folder would pass for a package
