"""Checks the name in a rule on calls. A misspelt one would never act, and its test would pass for nothing."""

from __future__ import annotations

import difflib
import gc
import re
import warnings
from collections.abc import Sequence
from typing import Any

from tinyray._api import checks
from tinyray._api.described import _Class
from tinyray._api.functions import RemoteFunction
from tinyray._api.handles import ActorMethod, read_interface

Named = str | RemoteFunction[..., Any] | ActorMethod


def name_of_call(call: Named, messages: Sequence[str]) -> tuple[str, str | None]:
    """Return the name, and the actor's id if one actor is meant. `messages` are also valid names."""
    if isinstance(call, RemoteFunction):
        return call._function.name, None
    if isinstance(call, ActorMethod):
        return f"{read_interface(call._interface).class_name}.{call._name}", call._ref.hex()
    if not isinstance(call, str):
        raise TypeError(f"expected a name, a remote function or an actor's method, not {call!r}")
    known = _known_calls()
    if checks.text("a call's name", call) in known:
        return call, None
    owner, dot, _ = call.rpartition(".")
    if dot and (methods := [name for name in known if name.startswith(f"{owner}.")]):
        plain = [name for name in methods if "__ray_" not in name]
        raise ValueError(checks.unknown(f"a method of {owner}", call, plain))
    if f"{call}.__init__" in known:
        raise ValueError(f"{call!r} is an actor class: name one of its methods, such as '{call}.__init__'")
    if messages and re.fullmatch(r"[A-Z][A-Za-z]*", call):
        raise ValueError(checks.unknown("a control message", call, messages))
    guess = "".join(f" Did you mean {close!r}?" for close in difflib.get_close_matches(call, known, 1))
    # No error, since another process may define it, or `options(name=...)` give it.
    warnings.warn(f"this process has no remote function or method named {call!r}.{guess}", stacklevel=4)
    return call, None


def _known_calls() -> set[str]:
    """Found by a search of the heap, so that programs that are not tests keep no list."""
    names = set()
    for found in gc.get_objects():
        if type(found) is RemoteFunction:
            names |= {found._function.name, found._options.get("name") or found._function.name}
        elif type(found) is _Class:
            names |= {f"{found.name}.{method}" for method in ("__init__", *found.methods)}
    return names
