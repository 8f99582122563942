"""What `@remote` finds out about a function or a class. All its `.options()` variants share that."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from tinyray._api import options as opts
from tinyray._api.signatures import Parameters, Signature, parameters_of
from tinyray._api.super_calls import point_super_at
from tinyray._api.wrappers import is_async

METHOD_OPTIONS = "__tinyray_options__"
_BUILTIN_METHODS = {
    "__ray_terminate__": parameters_of(lambda: None),
    "__ray_ready__": parameters_of(lambda: None),
    "__ray_call__": parameters_of(lambda function, /, *args, **kwargs: None),
}


class _Described:
    _exported: tuple[str, Any] | None = None  # its pickle, and the id of the worker that made it

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_exported": None}


class _Function(_Described):
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        inner = function.func if isinstance(function, functools.partial) else function
        self.name: str = getattr(inner, "__name__", type(inner).__name__)
        self.module = opts.module_of(inner)
        self.signature = Signature(self.name, parameters_of(function))

    # Programs for Ray take `remote_function._function` for the function itself.

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return self.function


class _Class(_Described):
    def __init__(self, cls: type) -> None:
        point_super_at(cls)
        self.cls = cls
        self.name = cls.__name__
        self.module = opts.module_of(cls)
        constructor = cls.__init__  # type: ignore[misc]
        has_new = any("__new__" in vars(base) for base in cls.__mro__[:-1])
        takes_nothing = constructor is object.__init__ and not has_new
        parameters = () if takes_nothing else parameters_of(constructor, skip_first=True)
        self.signature = Signature(self.name, parameters)
        self.methods: dict[str, tuple[Parameters, opts.Options]] = {
            n: (p, {}) for n, p in _BUILTIN_METHODS.items()
        }
        self.is_async = False
        for name, member in inspect.getmembers(cls, _is_method):
            is_unbound = not inspect.ismethod(member) and not isinstance(
                inspect.getattr_static(cls, name), staticmethod
            )
            self.methods[name] = (
                parameters_of(member, skip_first=is_unbound),
                opts.for_code(member) | getattr(member, METHOD_OPTIONS, {}),
            )
            self.is_async |= is_async(member)


def _is_method(member: object) -> bool:
    is_wrapped = callable(member) and hasattr(member, "__wrapped__") and hasattr(member, "__get__")
    return inspect.isfunction(member) or inspect.ismethod(member) or is_wrapped
