"""`@serve.ingress`: an ASGI app in front of a class, whose methods may be the app's routes."""

from __future__ import annotations

import asyncio
import inspect
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from tinyray._annotations import annotations_of, signature_of
from tinyray.serve._asgi import Message
from tinyray.serve._deployment import Deployment

T = TypeVar("T")

_BUILDER = "__serve_build_asgi_app__"


def ingress(app: Any = None) -> Callable[[type[T]], type[T]]:
    """Send the class's HTTP requests and WebSockets to an ASGI app, such as FastAPI's.

    `app` may also be a function that each replica calls to build the app. Without one, the class's
    `__serve_build_asgi_app__` method builds it, after the constructor.
    """
    if isinstance(app, type) or not (app is None or callable(app)):
        raise TypeError(f"@serve.ingress(app) takes an ASGI app, or a function that returns one, not {app!r}")

    def decorate(cls: type[T]) -> type[T]:
        if isinstance(cls, Deployment):
            raise TypeError("write @serve.deployment above @serve.ingress(app), not below it")
        if not isinstance(cls, type):
            raise TypeError(f"@serve.ingress goes on a class, not on {cls!r}")
        if app is None and not hasattr(cls, _BUILDER):
            raise ValueError(f"@serve.ingress() needs an app, or else a method {cls.__name__}.{_BUILDER}")
        names = {name: getattr(cls, name) for name in ("__module__", "__qualname__", "__doc__")}
        # In a tuple, so that an app that is a function does not become a method.
        return types.new_class(cls.__name__, (cls,), exec_body=lambda ns: ns.update(names, _serve_app=(app,)))

    return decorate


def resolve_annotations(target: object) -> None:
    """Evaluate the routes' string annotations now: a pickled function lacks the globals that they name."""
    (app,) = getattr(target, "_serve_app", (None,))
    dependants = [route.dependant for route in _routes(app) if hasattr(route, "dependant")]
    for dependant in dependants:
        dependants += dependant.dependencies
        call = dependant.call
        if not inspect.isroutine(call):
            call = inspect.getattr_static(call, "__init__" if isinstance(call, type) else "__call__")
        function = inspect.unwrap(getattr(call, "__func__", call))
        if inspect.isfunction(function) and str in map(type, (hints := annotations_of(function)).values()):
            function.__annotations__ = {name: _resolved(hint, function) for name, hint in hints.items()}


def _resolved(hint: Any, function: types.FunctionType) -> Any:
    holder = types.SimpleNamespace(__annotations__={"hint": hint})
    try:
        return typing.get_type_hints(holder, function.__globals__, include_extras=True)["hint"]
    except NameError:  # FastAPI could not resolve it here either
        return hint


async def app_of(instance: Any) -> Any:
    """The ASGI app that serves this instance's requests, or None."""
    if not hasattr(type(instance), "_serve_app"):
        return None
    (app,) = instance._serve_app
    if app is None or (inspect.isroutine(app) and not _needs_arguments(app)):
        app = (app or getattr(instance, _BUILDER))()
        app = await app if inspect.iscoroutine(app) else app
        if not callable(app):
            raise TypeError(f"the function that builds the ASGI app returned {app!r}")
    members = (value for cls in type(instance).__mro__ for value in vars(cls).values())
    methods = {inspect.unwrap(value) for value in members if inspect.isfunction(value)}
    for route in _routes(app):
        endpoint = getattr(route, "endpoint", None)
        if inspect.isfunction(endpoint) and inspect.unwrap(endpoint) in methods:
            _set_endpoint(route, types.MethodType(endpoint, instance))
    return app


def _needs_arguments(function: Callable[..., Any]) -> bool:
    return any(p.default is p.empty for p in signature_of(function).parameters.values())


def _routes(app: Any) -> Iterator[Any]:
    """The app's routes, with those of mounted apps, included routers and an app inside middleware."""
    if not hasattr(app, "routes"):
        if inner := getattr(app, "original_router", None) or getattr(app, "app", None):
            yield from _routes(inner)
        return
    for route in app.routes:
        if hasattr(route, "endpoint"):
            yield route
        else:
            yield from _routes(route)


def _set_endpoint(route: Any, endpoint: Callable[..., Any]) -> None:
    """Construct the route again, since the first time it took `self` for a query parameter."""
    base: Any = next(
        cls for cls in type(route).__mro__ if cls.__module__.startswith(("fastapi.", "starlette."))
    )
    names = list(signature_of(base).parameters)
    options = {name: getattr(route, name) for name in names if hasattr(route, name)}
    if getattr(route, "stream_item_type", None):  # FastAPI sets it only when it infers the model
        del options["response_model"]
    base.__init__(route, **options | {"endpoint": endpoint})


class Lifespan:
    """Runs an app's start-up and shut-down, by the ASGI lifespan protocol."""

    def __init__(self, app: Any) -> None:
        self.state: dict[str, Any] = {}
        self._events: asyncio.Queue[Message] = asyncio.Queue()
        self._answer: asyncio.Future[Message] = asyncio.Future()
        scope = {"type": "lifespan", "asgi": {"version": "3.0", "spec_version": "2.0"}, "state": self.state}
        self._task = asyncio.create_task(self._run(app, scope))

    async def signal(self, event: str) -> None:
        """`event` is "startup" or "shutdown". An app that ends without an answer has no lifespan."""
        self._answer = asyncio.Future()
        self._events.put_nowait({"type": f"lifespan.{event}"})
        either: list[asyncio.Future[Any]] = [self._answer, self._task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if self._answer.done() and (answer := self._answer.result())["type"].endswith(".failed"):
            error = self._task.result() if self._task.done() else None
            raise error or RuntimeError(f"the app's {event} failed: {answer.get('message', '')}")

    async def _run(self, app: Any, scope: Message) -> Exception | None:
        try:
            await app(scope, self._events.get, self._send)
        except Exception as error:
            return error
        return None

    async def _send(self, message: Message) -> None:
        if not self._answer.done():
            self._answer.set_result(message)
