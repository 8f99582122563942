"""Annotations may name what only a type checker imports. From Python 3.14 on, reading such ones raises."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

_UNEVALUATED: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    from annotationlib import Format

    _UNEVALUATED["annotation_format"] = Format.STRING


def signature_of(function: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
    """Its annotations are not evaluated."""
    return inspect.signature(function, follow_wrapped=follow_wrapped, **_UNEVALUATED)


def annotations_of(function: Callable[..., Any]) -> dict[str, Any]:
    """If one of them cannot be evaluated, they are all strings."""
    if sys.version_info >= (3, 14):
        try:
            return function.__annotations__
        except NameError:
            return inspect.get_annotations(function, format=Format.STRING)
    return function.__annotations__
