"""Whether a call gives a generator or a coroutine, when decorators stand in front of the function.

A caller has to know before the call runs. A decorator may pass on what its function returns, as a logging one
does, or use it up, as `list(function())` and `asyncio.run(function())` do. Its bytecode tells which.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any

_DEEPEST = 20  # wrappers can form a circle
_CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
_ON_THE_WAY_OUT = ("RETURN_VALUE", "SWAP")  # a `return` in a `with` block starts with a swap


def yields(function: object) -> bool:
    """A decorator that `functools.wraps` a generator counts as one, unless it uses the items up."""
    return _reaches(function, _is_generator, unclear_counts=True)


def is_async(function: object) -> bool:
    """A decorator counts only if it surely returns the coroutine, since it may run a loop of its own."""
    return _reaches(function, inspect.iscoroutinefunction, unclear_counts=False) or _reaches(
        function, inspect.isasyncgenfunction, unclear_counts=True
    )


def may_yield(function: Any) -> bool:
    return yields(function) or _is_generator(inspect.unwrap(function, stop=_is_generator))


def wrapped_by(wrapper: object) -> Iterator[tuple[str, Any]]:
    """The callables that it holds, each with the name that its code has for it."""
    held = dict(getattr(wrapper, "__dict__", {}))
    if inspect.isfunction(wrapper):
        for name, cell in zip(wrapper.__code__.co_freevars, wrapper.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # it is empty
                held[name] = cell.cell_contents
    return ((name, value) for name, value in held.items() if callable(value) and not isinstance(value, type))


def _is_generator(function: object) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def _reaches(function: Any, test: Callable[[Any], bool], *, unclear_counts: bool) -> bool:
    seen: dict[int, object] = {}

    def visit(outer: Any, depth: int) -> bool:
        while inspect.ismethod(outer) or isinstance(outer, functools.partial):
            outer = outer.__func__ if inspect.ismethod(outer) else outer.func
        if id(outer) in seen or depth > _DEEPEST:
            return False
        seen[id(outer)] = outer
        body = outer if inspect.isfunction(outer) else type(outer).__call__
        if test(outer) or _is_generator(body) or inspect.iscoroutinefunction(body):
            return test(outer) or test(body)
        declared = getattr(outer, "__wrapped__", None)
        # An object with no `__wrapped__`, such as a model, may hold a great many callables.
        held = dict(wrapped_by(outer)) if body is outer or declared is not None else {}
        for inner in {id(value): value for value in (declared, *held.values()) if value is not None}.values():
            if visit(inner, depth + 1):
                returns = _returns_call_of(body, {name for name, value in held.items() if value is inner})
                if returns or (returns is None and unclear_counts and inner is declared):
                    return True
        return False

    return visit(function, 0)


def _returns_call_of(wrapper: object, names: set[str]) -> bool | None:
    """Whether it returns what a call of one of these names gives. None if it makes no such call itself."""
    if not inspect.isfunction(wrapper):
        return None
    steps = [step for step in dis.get_instructions(wrapper) if step.opname != "EXTENDED_ARG"]
    # In the source, a call starts where its callee does.
    starts = {_start(step) for step in steps if step.opname.startswith("LOAD_") and _variable(step) in names}
    pairs = list(itertools.pairwise(steps))
    uses = [use for step, use in pairs if step.opname in _CALLS and _start(step) in starts]
    returned = {_variable(step) for step, use in pairs if use.opname in _ON_THE_WAY_OUT} - {""}
    if not uses:
        return None
    return any(
        use.opname in _ON_THE_WAY_OUT or (use.opname.startswith("STORE_") and _variable(use, 0) in returned)
        for use in uses
    )


def _start(step: dis.Instruction) -> object:
    return step.positions and (step.positions.lineno, step.positions.col_offset)


def _variable(step: dis.Instruction, index: int = -1) -> str:
    """From Python 3.13 on, one instruction can name two variables."""
    if step.opcode not in (*dis.haslocal, *dis.hasfree, *dis.hasname):
        return ""
    return str(step.argval[index] if isinstance(step.argval, tuple) else step.argval)
