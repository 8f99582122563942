"""Rejects a call with the wrong arguments where it is made, not in a worker."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from tinyray._annotations import signature_of
from tinyray._boundary import is_interrupt

Parameters = tuple[tuple[str, int, bool], ...]  # name, kind, and whether it has a default

_ANYTHING: Parameters = (
    ("args", int(inspect.Parameter.VAR_POSITIONAL), False),
    ("kwargs", int(inspect.Parameter.VAR_KEYWORD), False),
)
_REMEMBERED_SHAPES = 256


def parameters_of(function: Callable[..., Any], *, skip_first: bool = False) -> Parameters:
    """Defaults and annotations are left out, since they need not pickle."""
    try:  # a decorator may add or drop arguments, so what it wraps says nothing
        parameters = list(signature_of(function, follow_wrapped=False).parameters.values())
    except (TypeError, ValueError) as error:
        if is_interrupt(error):
            raise
        return _ANYTHING
    if skip_first and parameters and parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL:
        del parameters[0]
    return tuple((p.name, int(p.kind), p.default is not p.empty) for p in parameters)


class Signature:
    """Binding is slow, so it remembers the shapes of call that passed."""

    def __init__(self, name: str, parameters: Parameters) -> None:
        self._name = name
        self._parameters = parameters
        self.accepted: set[object] = set()

    def check(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        shape = (len(args), *kwargs) if kwargs else len(args)
        if shape in self.accepted:
            return
        signature = inspect.Signature(
            [
                inspect.Parameter(name, kind, default=... if has_default else inspect.Parameter.empty)  # type: ignore[arg-type]
                for name, kind, has_default in self._parameters
            ]
        )
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            described = str(signature).replace("=Ellipsis", "=...")
            raise TypeError(f"{error}, in a remote call of {self._name}{described}") from None
        if len(self.accepted) < _REMEMBERED_SHAPES:
            self.accepted.add(shape)
