"""`ray.dag`: calls that are described with `.bind()`, and submitted by `.execute()`."""

from __future__ import annotations

import io
import os
import pickle
from collections.abc import Callable
from typing import Any, NoReturn, Self

import cloudpickle

from tinyray._api.actors import ActorClass
from tinyray._api.functions import RemoteFunction
from tinyray._compat.alias.absent import unsupported
from tinyray._core_worker.ref import ObjectRef

__all__ = [
    *("ClassMethodNode", "ClassNode", "DAGInputData", "DAGNode", "FunctionNode"),
    *("InputAttributeNode", "InputNode", "MultiOutputNode"),
]


def _replaced(value: Any, replace: Callable[[DAGNode], Any]) -> Any:
    """`value` with each node in it replaced. Pickle does the walk, so a node can be inside any object."""
    if isinstance(value, DAGNode):
        return replace(value)
    held: list[Any] = []
    buffers: list[pickle.PickleBuffer] = []

    class Writer(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, part: object) -> int | None:
            if not isinstance(part, DAGNode | ObjectRef):
                return None
            held.append(part)
            return len(held) - 1

    class Reader(pickle.Unpickler):
        def persistent_load(self, index: int) -> Any:
            return replace(held[index]) if isinstance(held[index], DAGNode) else held[index]

    file = io.BytesIO()
    try:
        Writer(file, protocol=5, buffer_callback=buffers.append).dump(value)
    except Exception:
        if not held:  # it may have a custom serializer, and if not, the call will say what is wrong
            return value
        raise
    file.seek(0)
    return Reader(file, buffers=buffers).load() if any(isinstance(p, DAGNode) for p in held) else value


class DAGInputData:
    """The arguments of `execute`, unless there is just one, and that is positional."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        self._args, self._kwargs = args, kwargs

    def __getitem__(self, key: int | str) -> Any:
        return self._args[key] if isinstance(key, int) else self._kwargs[key]


class _Run:
    """One `execute`. A node runs once, however many others use it."""

    def __init__(self, given: Any) -> None:
        self.given = given
        self.input: InputNode | None = None
        self.results: dict[str, Any] = {}

    def result(self, node: DAGNode) -> Any:
        if node._uuid not in self.results:
            args = [_replaced(value, self.result) for value in node._args]
            kwargs = {name: _replaced(value, self.result) for name, value in node._kwargs.items()}
            self.results[node._uuid] = node._run(self, args, kwargs)
        return self.results[node._uuid]


class DAGNode:
    def __init__(self, target: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self._target, self._args, self._kwargs = target, args, kwargs
        self._uuid = os.urandom(16).hex()
        self.cache_from_last_execute: dict[str, Any] = {}

    def execute(self, /, *args: Any, _ray_cache_refs: bool = False, **kwargs: Any) -> Any:
        """Submit every call that this node needs, and return what its own `.remote()` does."""
        run = _Run(args[0] if len(args) == 1 and not kwargs else DAGInputData(*args, **kwargs))
        result = run.result(self)
        if _ray_cache_refs:
            self.cache_from_last_execute = run.results
        return result

    def _run(self, run: _Run, args: list[Any], kwargs: dict[str, Any]) -> Any:
        return self._target.remote(*args, **kwargs)

    def get_args(self) -> Any:
        return self._args

    def get_kwargs(self) -> dict[str, Any]:
        return dict(self._kwargs)

    def get_options(self) -> dict[str, Any]:
        return dict(vars(self._target).get("_options", {})) if self._target else {}

    def get_stable_uuid(self) -> str:
        return self._uuid

    async def get_object_refs_from_last_execute(self) -> dict[str, Any]:
        return dict(self.cache_from_last_execute)

    def clear_cache(self) -> None:
        self.cache_from_last_execute = {}

    def experimental_compile(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise unsupported("a compiled graph")

    with_tensor_transport = experimental_compile

    def __getattr__(self, name: str) -> Any:
        if name == "bind":
            raise AttributeError(f"a {type(self).__name__} is bound already, and has no .bind()")
        if name == "remote":
            raise AttributeError(f"a {type(self).__name__} runs by .execute(), so .remote() cannot be used")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")


class FunctionNode(DAGNode):
    pass


class ClassNode(DAGNode):
    """Each `execute` starts a new actor, whose calls run in the order in which they were bound."""

    def __init__(self, target: Any, args: Any, kwargs: dict[str, Any]) -> None:
        def refuse_input(node: DAGNode) -> None:
            if isinstance(node, InputNode):
                raise ValueError(
                    "a constructor runs before there is input, so an InputNode cannot be used in it"
                )

        _replaced((args, kwargs), refuse_input)
        super().__init__(target, args, kwargs)
        self._calls: list[ClassMethodNode] = []

    def __getattr__(self, name: str) -> Any:
        if "_target" not in vars(self) or (name in ("bind", "remote") and not self._has(name)):
            return super().__getattr__(name)
        if name.startswith("__") and name != "__call__":  # pickle and copy look for theirs
            raise AttributeError(name)
        getattr(self._target._class.cls, name)  # raises if the class has no such method
        return _UnboundMethod(self, name, {})

    def _has(self, name: str) -> bool:
        return name in self._target._class.methods


class _UnboundMethod:
    def __init__(self, actor: ClassNode, name: str, options: dict[str, Any]) -> None:
        self._actor, self._name, self._options = actor, name, options

    def options(self, **options: Any) -> _UnboundMethod:
        return _UnboundMethod(self._actor, self._name, options)

    def bind(self, /, *args: Any, **kwargs: Any) -> ClassMethodNode:
        self._actor._calls.append(node := ClassMethodNode(self, args, kwargs))
        return node

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"a method of a ClassNode has .bind() and .options(), so .{name}() cannot be used"
        )


class ClassMethodNode(DAGNode):
    def get_method_name(self) -> str:
        return str(self._target._name)

    def _run(self, run: _Run, args: list[Any], kwargs: dict[str, Any]) -> Any:
        method = self._target
        if isinstance(method, _UnboundMethod):
            for earlier in method._actor._calls[: method._actor._calls.index(self)]:
                run.result(earlier)
            method = getattr(run.result(method._actor), method._name).options(**method._options)
        return method.remote(*args, **kwargs)


class _OneResult(DAGNode):
    def _run(self, run: _Run, args: list[Any], kwargs: dict[str, Any]) -> Any:
        return args[0][args[1]]


class InputNode(DAGNode):
    """Stands for the arguments of `execute`. Its items and attributes stand for parts of them."""

    def __init__(self, *args: Any, input_type: object = None, **kwargs: Any) -> None:
        if args or kwargs:
            raise ValueError("InputNode takes no args or kwargs: give them to execute()")
        super().__init__(None, (), {})
        self._is_entered = False

    def __enter__(self) -> Self:
        self._is_entered = True
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def __getattr__(self, name: str) -> InputAttributeNode:
        if name.startswith("__"):
            raise AttributeError(name)
        return InputAttributeNode(None, (self, name, True), {})

    def __getitem__(self, key: int | str) -> InputAttributeNode:
        if not isinstance(key, int | str):
            raise AssertionError(f"the first-level key of an input is an int or a str, not {key!r}")
        return InputAttributeNode(None, (self, key, False), {})

    def _run(self, run: _Run, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if not self._is_entered:
            raise AssertionError("use an InputNode as a context manager: `with InputNode()`")
        if run.input is not None:
            raise AssertionError("a DAG has one unique InputNode, and this one has more")
        run.input = self
        return run.given


class InputAttributeNode(DAGNode):
    def _run(self, run: _Run, args: list[Any], kwargs: dict[str, Any]) -> Any:
        given, key, is_attribute = args
        return getattr(given, key) if is_attribute and not isinstance(given, DAGInputData) else given[key]


class MultiOutputNode(DAGNode):
    """Its `execute` returns a list, with the result of each of these nodes."""

    def __init__(self, args: list[DAGNode] | tuple[DAGNode, ...]) -> None:
        if not isinstance(args, list | tuple):
            raise ValueError(f"MultiOutputNode takes a list of nodes, not {args!r}")
        super().__init__(None, list(args), {})

    def _run(self, run: _Run, args: list[Any], kwargs: dict[str, Any]) -> Any:
        return args


def bind(target: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`.bind()` of a remote function, an actor class, or a live actor's method."""
    if isinstance(target, RemoteFunction):
        return FunctionNode(target, args, kwargs)
    if isinstance(target, ActorClass):
        return ClassNode(target, args, kwargs)
    if not target._route:
        target._find_route()
    target._signature.check(args, kwargs)
    node, count = ClassMethodNode(target, args, kwargs), target._options.get("num_returns", 1)
    if isinstance(count, int) and count > 1:
        return tuple(_OneResult(None, (node, index), {}) for index in range(count))
    return node
