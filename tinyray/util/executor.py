"""A `concurrent.futures.Executor` whose calls are tasks."""

from __future__ import annotations

import concurrent.futures as _futures
import contextlib
import contextvars
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.pool import RemoteTraceback  # type: ignore[attr-defined]
from typing import Any, ParamSpec, TypeVar

from tinyray._api import checks
from tinyray._api.cluster_info import cluster_resources
from tinyray._api.context import get_runtime_context
from tinyray._api.decorator import remote
from tinyray._api.objects import cancel, wait
from tinyray._core_worker.ref import ObjectRef
from tinyray.exceptions import ActorDiedError, RayError, RayTaskError
from tinyray.util._captured import Captured, capture
from tinyray.util._dispatch import Call, Dispatcher, SerialThread
from tinyray.util._processes import Processes

__all__ = ["Executor"]

_P = ParamSpec("_P")
_T = TypeVar("_T")


def _apply(function: Callable[..., Any], arguments: dict[Any, Any], keys: list[Any], *values: Any) -> Any:
    """`arguments` are by position or keyword. Those under `keys` were refs, and `values` are theirs."""
    arguments.update(zip(keys, values, strict=True))
    args = [value for key, value in arguments.items() if isinstance(key, int)]
    return function(*args, **{key: value for key, value in arguments.items() if isinstance(key, str)})


@remote
def _call(call: Captured, *values: Any) -> Captured:
    function, *arguments = call.open()
    return capture(function(*arguments, *values), "the result", copy=False)


def _map_chunk(function: Callable[..., Any], chunk: list[tuple[Any, ...]]) -> list[Any]:
    return list(itertools.starmap(function, chunk))


def _with_remote_traceback(error: BaseException) -> BaseException:
    """As from the standard executor, a call's error has its own text, and the traceback as its cause."""
    if isinstance(error, RayTaskError):
        error.__cause__ = RemoteTraceback(f"\n{error.traceback_str}")
        with contextlib.suppress(Exception):  # its `__str__` is broken
            vars(error)["traceback_str"] = str(error.cause)
    return error


class _Tasks(Dispatcher):
    def __init__(self, limit: int | None, options: dict[str, Any]) -> None:
        super().__init__()
        self._limit = limit
        self._task = _call.options(**options)
        self._lender = SerialThread("tinyray-executor-lender")

    capture = staticmethod(capture)
    _error_for_user = staticmethod(_with_remote_traceback)

    def close(self) -> None:
        pass

    def _reserve_slot(self, call: Call) -> bool:
        return self._limit is None or len(self._running) < self._limit

    def _start(self, call: Call) -> Any:
        call.ref = self._task.remote(*call.arguments)
        if get_runtime_context().get_task_id():
            # A task may block on the future without tinyray knowing, and hold the CPU that the call needs.
            self._lender.hand(functools.partial(contextvars.copy_context().run, _lend_cpu, call))
        return call.ref

    def _interrupt(self, call: Call) -> None:
        cancel(call.ref, force=True)


def _lend_cpu(call: Call) -> None:
    """While a task is in `wait`, other tasks may use its CPU."""
    if (ref := call.ref) is not None:
        with contextlib.suppress(RayError, ValueError):  # its session or its nursery has ended
            wait([ref], fetch_local=False)


class _OwnProcesses(Processes):
    def _error_for_user(self, error: BaseException) -> BaseException:
        if type(error) is ActorDiedError:
            return BrokenProcessPool(f"a process of the executor has died: {error}")
        return _with_remote_traceback(error)


class _Future(_futures.Future[Any]):
    """It is never marked as running, since that would make `cancel` refuse."""

    def __init__(self, callbacks: SerialThread, dispatcher: Dispatcher) -> None:
        super().__init__()
        self._callback_thread = callbacks
        self._dispatcher = dispatcher
        self.call: Call | None = Call((), self)
        super().add_done_callback(_Future._on_done)  # type: ignore[arg-type]

    def _on_done(self) -> None:
        call, self.call = self.call, None  # a reference cycle would keep the result alive
        if call and self.cancelled():
            self.set_running_or_notify_cancel()  # wakes `wait` and `as_completed`
            self._dispatcher.cancel(call)

    def result(self, timeout: float | None = None) -> Any:
        if timeout is None and (call := self.call):
            _lend_cpu(call)  # on the Ray engine, only a wait on the task's own thread lends it
        return super().result(timeout)

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        def call_back(future: Any) -> None:
            if future.cancelled():
                fn(future)
            else:
                future._callback_thread.hand(functools.partial(fn, future))

        super().add_done_callback(fn if self.done() else call_back)


class Executor(_futures.Executor):
    """Stands in for `ProcessPoolExecutor`.

    `cancel()` on its futures succeeds until they are done, and kills the worker of a call that runs.

    `options` are a task's, such as `num_cpus`. `max_workers` bounds how many calls run at once.
    With `initializer` or `max_tasks_per_child`, calls run in actors of its own, and `options` are theirs.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: object = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        *,
        max_tasks_per_child: int | None = None,
        **options: Any,
    ) -> None:
        for name, value in (("max_workers", max_workers), ("max_tasks_per_child", max_tasks_per_child)):
            if value is not None:
                checks.whole(name, value, least=1)
        self._dispatcher: _Tasks | _OwnProcesses
        if initializer is None and max_tasks_per_child is None:
            self._dispatcher = _Tasks(max_workers, options)
        else:
            count = max_workers or max(1, int(cluster_resources().get("CPU", 0)))
            self._dispatcher = _OwnProcesses(count, initializer, initargs, max_tasks_per_child, options)
        self._callbacks = SerialThread("tinyray-executor-callbacks")
        self._is_shut_down = False

    def submit(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _futures.Future[_T]:
        if self._is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")
        dispatcher = self._dispatcher
        future = _Future(self._callbacks, dispatcher)
        call = future.call
        assert call is not None
        arguments: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        refs = {key: value for key, value in arguments.items() if isinstance(value, ObjectRef)}
        arguments.update(dict.fromkeys(refs))
        try:
            call.arguments = dispatcher.capture((_apply, fn, arguments, [*refs]), "the call"), *refs.values()
        except TypeError as error:
            future.set_exception(error)
        else:
            dispatcher.submit([call])
        return future

    def map(  # type: ignore[override,unused-ignore]
        self,
        fn: Callable[..., _T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        **more: Any,
    ) -> Iterator[_T]:
        if checks.whole("chunksize", chunksize, least=1) == 1:
            return super().map(fn, *iterables, timeout=timeout, **more)
        calls = zip(*iterables, strict=False)
        chunks = iter(lambda: list(itertools.islice(calls, chunksize)), [])
        results = super().map(functools.partial(_map_chunk, fn), chunks, timeout=timeout, **more)
        return (value for chunk in results for value in chunk)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """`cancel_futures` ends the calls that are running too."""
        self._is_shut_down = True
        if cancel_futures:
            for call in self._dispatcher.unfinished():
                call.future.cancel()
        self._dispatcher.close()
        if wait:
            self._dispatcher.join()
            self._callbacks.join()
