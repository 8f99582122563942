"""How this process differs from plain tinyray once `import ray` gives tinyray.

The alias hands in a record, and the code that it concerns reads it. So no class is ever patched.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

C = TypeVar("C", bound=type)


@dataclass(frozen=True)
class Differences:
    """The defaults are no difference at all."""

    attributes: Mapping[type, Mapping[str, Any]] = field(default_factory=dict)  # Ray's extra ones, by class
    options: Mapping[str, Mapping[str, Callable[[str, Any], Any]]] = field(default_factory=dict)  # by kind
    checks_streaming_early: bool = False  # in a method's `.options()`, and not in the worker
    options_on_code: Callable[[object], dict[str, Any]] = lambda code: {}
    error_heading: Callable[[BaseException], str] = lambda error: ""
    take_error_keywords: Callable[[BaseException, dict[str, Any]], tuple[object, ...]] = lambda *_: ()
    ref_from_id: Callable[[Any], Any] | None = None
    id_given_out: Callable[[Any], None] | None = None


class _Process:
    differences = Differences()


process = _Process()


def extra_attribute(instance: object, owner: type, name: str) -> Any:
    """For the end of a `__getattr__`. `instance` is None for an attribute of the class itself."""
    for cls in owner.__mro__:
        if name in (extras := process.differences.attributes.get(cls, {})):
            found = extras[name]
            return found.__get__(instance, owner) if hasattr(found, "__get__") else found
    holder = f"type object {owner.__name__!r}" if instance is None else f"{owner.__name__!r} object"
    raise AttributeError(f"{holder} has no attribute {name!r}", name=name, obj=instance)


class _Extra:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> Any:
        return extra_attribute(instance, owner, self._name)


def may_have(*names: str) -> Callable[[C], C]:
    """Names a class's extra attributes. A `__getattr__` would slow every other attribute of the class."""

    def declare(cls: C) -> C:
        for name in names:
            setattr(cls, name, _Extra(name))
        return cls

    return declare
