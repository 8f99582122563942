"""Calling a deployment from Python, without HTTP."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Generator
from typing import Any, Generic, NoReturn, Self, TypeVar

from tinyray import ObjectRef, ObjectRefGenerator
from tinyray.serve._calls import Arguments, Call, RemoteCall
from tinyray.serve._checks import check_keys, check_text
from tinyray.serve._context import current_replica
from tinyray.serve._dispatcher import Dispatcher
from tinyray.serve._table import Key
from tinyray.serve.exceptions import RayServeException

T = TypeVar("T")

# The last two are hints about Ray's transport, and have no effect.
_OPTIONS = ("method_name", "stream", "multiplexed_model_id", "_prefer_local_routing", "_by_reference")


class _Response:
    def __init__(self, call: Call) -> None:
        self._call = call

    @property
    def request_id(self) -> str:
        return self._call.header.request_id

    def cancel(self) -> None:
        """Cancel the call, queued or running, and the calls that it has made."""
        self._call.future.cancel()

    def cancelled(self) -> bool:
        return self._call.future.cancelled()

    def _remote_call(self) -> RemoteCall:
        if not isinstance(self._call, RemoteCall):
            raise RuntimeError("with _local_testing_mode there is no cluster, and so there are no refs")
        return self._call

    def __reduce__(self) -> NoReturn:
        raise RayServeException(
            f"a {type(self).__name__} stays in the process that made the call. Await it, or give a response "
            "to another call on a handle as an argument of its own, outside any list or dict"
        )


class DeploymentResponse(_Response, Generic[T]):
    """The coming result of a call on a handle.

    Call `result()`, await it under asyncio, or pass it to another call, which then gets its result.
    """

    def result(self, *, timeout_s: float | None = None) -> T:
        result: T = self._call.result(timeout_s)
        return result

    def __await__(self) -> Generator[Any, None, T]:
        return self._call.wait().__await__()

    async def _to_object_ref(self) -> ObjectRef[T]:
        """A ref to the result, as soon as a replica has taken the call."""
        return await self._remote_call().final_ref()

    def _to_object_ref_sync(
        self, _timeout_s: float | None = None, _allow_running_in_asyncio_loop: bool = True
    ) -> ObjectRef[T]:
        call = self._remote_call()
        ref: ObjectRef[T] = Dispatcher.submit(
            lambda _: asyncio.wait_for(call.final_ref(), _timeout_s)
        ).result()
        return ref


class DeploymentResponseGenerator(_Response, Generic[T]):
    """Gives what the method yields, in a `for` or an `async for`. Dropping it half read cancels the call."""

    _was_read = False

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> T:
        self._was_read = True
        item: T = self._call.next_item()
        return item

    async def __anext__(self) -> T:
        self._was_read = True
        item: T = await self._call.await_item()
        return item

    def __await__(self) -> NoReturn:
        raise TypeError("a stream cannot be awaited: read it with `async for`")

    async def _to_object_ref_gen(self) -> ObjectRefGenerator:
        return await self._remote_call().await_items()

    def _to_object_ref_gen_sync(self) -> ObjectRefGenerator:
        return self._remote_call().items()

    def __del__(self) -> None:
        if self._was_read:
            self.cancel()
        else:
            self._call.let_run()


class DeploymentHandle(Generic[T]):
    """Calls a deployment from Python.

    `handle.remote(...)` calls `__call__`, and `handle.method.remote(...)` another method.

    It follows its application through updates, and can be passed to tasks, actors and `bind`.
    """

    # A handle in stored code may lack these.
    _deployment = ""  # "" means the ingress, whatever an update calls it
    _label = ""  # the ingress's name when the handle was made
    _is_stream = False
    _model_id = ""
    _start_locally: Callable[[str, str, bool, Arguments], Call] | None = None

    def __init__(self, app: str, method: str = "__call__") -> None:
        self._app = app
        self._method = method

    @property
    def app_name(self) -> str:
        return self._app

    @property
    def deployment_name(self) -> str:
        return self._deployment or self._label

    @property
    def options(self) -> _Reserved:
        """`options(method_name=..., stream=..., multiplexed_model_id=...)` gives a changed handle."""
        return _Reserved(self._with_options, self._with(_method="options"))

    def remote(self, /, *args: Any, **kwargs: Any) -> Any:
        """Start a call, with the arguments as they are now. Return its response, or its stream."""
        arguments: Arguments = {**dict(enumerate(args)), **kwargs}  # type: ignore[dict-item]
        for place, value in arguments.items():
            if isinstance(value, DeploymentResponse):
                arguments[place] = value._call
        details = self._method, self._model_id, self._is_stream, arguments
        call = self._start_locally(*details) if self._start_locally else RemoteCall(self._key(), *details)
        return DeploymentResponseGenerator(call) if self._is_stream else DeploymentResponse(call)

    def _key(self) -> Key:
        caller = current_replica() if self._deployment else None
        is_own = caller and caller.app_name == self._app
        return Key(self._app, self._deployment, caller.code_version if caller and is_own else "")

    def _with(self, **changes: Any) -> Self:
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), **changes)
        return changed

    def __getattr__(self, name: str) -> Self:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._with(_method=name)

    @property
    def __call__(self) -> _Reserved:
        return _Reserved(_refuse_direct_call, self._with(_method="__call__"))

    def _with_options(self, **options: Any) -> Self:
        check_keys("a handle's options", options, _OPTIONS)
        check_text("method_name", method := options.get("method_name", self._method))
        if model_id := options.get("multiplexed_model_id", self._model_id):
            check_text("multiplexed_model_id", model_id)
        is_stream = bool(options.get("stream", self._is_stream))
        return self._with(_method=method, _is_stream=is_stream, _model_id=model_id or "")

    def __deepcopy__(self, memo: object) -> Self:
        return self._with()

    def __repr__(self) -> str:
        return f"DeploymentHandle({self._app!r}, {self._method!r}, deployment={self.deployment_name!r})"


class _Reserved:
    """A method of the handle's own, whose `.remote` still reaches the deployment's method of that name."""

    def __init__(self, own: Callable[..., DeploymentHandle[Any]], other: DeploymentHandle[Any]) -> None:
        self._own = own
        self.remote = other.remote

    def __call__(self, *args: Any, **kwargs: Any) -> DeploymentHandle[Any]:
        return self._own(*args, **kwargs)


def _refuse_direct_call(*args: Any, **kwargs: Any) -> NoReturn:
    raise TypeError("a handle is not called directly: write handle.remote(...) or handle.METHOD.remote(...)")
