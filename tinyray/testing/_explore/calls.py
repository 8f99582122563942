"""What tasks and actors' calls have in common: running the code, and turning its outcome into objects."""

from __future__ import annotations

import bdb
import contextlib
import inspect
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from tinyray._core_worker.ref import DynamicObjectRefGenerator
from tinyray._worker.execution import _split
from tinyray._worker.streaming import GeneratorClosed, _checked, as_async
from tinyray._worker.tracebacks import describe
from tinyray.exceptions import RayTaskError, TaskCancelledError
from tinyray.testing._explore import loops
from tinyray.testing._explore.crashes import Crashes
from tinyray.testing._explore.nodes import Nodes
from tinyray.testing._explore.objects import Failure, Object, SimulatedRef, Store, Value, pack
from tinyray.testing._explore.scheduler import Scheduler
from tinyray.testing._explore.trace import here, origin_of, show, show_error
from tinyray.testing._explore.work import NO_ARGUMENTS, Call, Outcome, Work, current_call

_PYTEST_EXIT = "_pytest.outcomes.Exit"  # what `quit` raises in pytest's debugger
_BACKLOG = 16  # with more calls than this outstanding, the program is not merely polling


def cancelled() -> Failure:
    return Failure(TaskCancelledError("the task was cancelled"))


class Calls:
    def __init__(self, scheduler: Scheduler, store: Store, nodes: Nodes, crashes: Crashes) -> None:
        self.pending: dict[Call, None] = {}
        self._crashes = crashes
        self._scheduler = scheduler
        self._store = store
        self._nodes = nodes
        self._failures: list[tuple[str, Failure]] = []
        self._seen: set[int] = set()  # fingerprints of the calls that have ended

    def put(self, value: object) -> SimulatedRef:
        process = self._scheduler.current.process
        made = Object(self._store, process, "a put value")
        made.outcome = pack(value, "the put value")
        self._scheduler.clock.stalled = 0
        return made.ref_in(process)

    def add(self, call: Call) -> None:
        self.pending[call] = None
        if len(self.pending) > _BACKLOG:
            self._scheduler.clock.stalled = 0

    def loose_ends(self) -> list[str]:
        return [
            *(f"unfinished task {call.label}" for call in self.pending if not call.is_cancelled),
            *(f"unfetched error of {label}" for label, failure in self._failures if not failure.is_fetched),
        ]

    def checkpoint(self, moment: str = "") -> None:
        """Let others go first, and perhaps crash here."""
        self._scheduler.wait()
        self.maybe_crash(moment)

    def maybe_crash(self, moment: str = "") -> None:
        scheduler = self._scheduler
        process = scheduler.current.process
        if self._crashes.may_hit(process) and self._crashes.decide(scheduler):
            call = current_call.get()
            middle = f"in the middle of {call.label}" if call and call.actor else "in the middle"
            scheduler.note(f"CRASH: {process.name} crashes {moment or middle + here()}")
            assert process.on_exit is not None
            process.on_exit(None, 9)
            scheduler.stop_if_dead()

    # Resources

    def take_room(self, work: Work) -> None:
        work.node, work.blocked = self._nodes.find_room(work.demand), 0
        assert work.node is not None
        work.node.take(work.demand.shape)

    def free_room(self, work: Work) -> None:
        if work.node:
            work.node.take(
                tuple(part for part in work.demand.shape if part[0] != "CPU" or not work.blocked), -1
            )
            work.node = None

    @contextlib.contextmanager
    def lending_cpu(self) -> Iterator[None]:
        process = self._scheduler.current.process
        work: Work | None = process.work
        if self._nodes.is_plentiful or not isinstance(work, Call) or not (node := work.node):
            yield
            return
        cpu = tuple(part for part in work.demand.shape if part[0] == "CPU")
        work.blocked += 1
        node.take(cpu, -(work.blocked == 1))
        try:
            yield
        finally:
            if work.node and work.process is process:
                work.blocked -= 1
                node.take(cpu, work.blocked == 0)

    # Running

    def run(self, call: Call, find_function: Callable[[], Callable[..., Any]]) -> Outcome:
        assert call.process is not None
        function = find_function()
        args, kwargs = call.arguments.load(call.process)
        value = function(*args, **kwargs)
        if call.options.get("num_returns") == "dynamic":
            value = DynamicObjectRefGenerator(map(self.put, value))
        elif call.stream:
            with contextlib.closing(_checked(value)):
                for index, item in enumerate(value):
                    self.checkpoint()
                    self._send(call, index, item)
                    with self.lending_cpu():
                        self._scheduler.wait(lambda: _may_go_on(call), None, lambda: "its reader")
                    _check_open(call)
            value = None
        return _returned(call, value)

    async def run_async(self, call: Call, find_function: Callable[[], Callable[..., Any]]) -> Outcome:
        assert call.process is not None
        args, kwargs = call.arguments.load(call.process)
        value = find_function()(*args, **kwargs)
        if inspect.iscoroutine(value):
            call.coroutine = value
            value = await value
        if call.options.get("num_returns") == "dynamic":
            value = DynamicObjectRefGenerator([self.put(item) async for item in as_async(value)])
        elif call.stream:
            async with contextlib.aclosing(as_async(value)) as items:
                index = 0
                async for item in items:
                    self.checkpoint()
                    self._send(call, index, item)
                    index += 1
                    if call.is_cancelled or not _may_go_on(call):
                        await loops.until(self._scheduler, lambda: _may_go_on(call), lambda: "its reader")
                    _check_open(call)
            value = None
        return _returned(call, value)

    def _send(self, call: Call, index: int, item: object) -> None:
        assert call.stream is not None
        if call.is_settled:
            raise GeneratorClosed
        value = pack(item, "an item of ", call.name)
        self._scheduler.note(f"{call.label} yields {show(item)}")
        self._scheduler.clock.stalled = 0
        if index == call.stream.received:  # or else an earlier attempt has sent it
            self._add_item(call, value.held_by(call.owner))

    def _add_item(self, call: Call, outcome: Value | Failure) -> Object:
        assert call.stream is not None
        item = Object(self._store, call.owner, f"item {call.stream.received} of {call.label}", call)
        item.outcome = outcome
        call.stream.received += 1
        if call.stream.reader():
            call.stream.unread.append(item.ref_in(call.owner))
        return item

    def raised(self, call: Call, error: BaseException) -> Outcome:
        if (
            isinstance(error, bdb.BdbQuit)
            or f"{type(error).__module__}.{type(error).__name__}" == _PYTEST_EXIT
        ):
            self._scheduler.abort(error)
        self._scheduler.check_thread()  # if the run is over, that is what the error means
        if isinstance(error, GeneratorClosed):
            return Outcome("is closed", cancelled())
        cause = error.cause if isinstance(error, RayTaskError) else error
        if call.is_cancelled and type(error).__name__ in ("KeyboardInterrupt", "CancelledError"):
            cause = TaskCancelledError("the task was cancelled")
        retried = call.options.get("retry_exceptions", False)
        failure = Failure(RayTaskError(call.name, describe(error, f"{call.name}() failed"), cause))
        is_retried = retried if isinstance(retried, bool) else isinstance(error, retried)
        return Outcome(f"raises {show_error(cause)}{origin_of(error)}", failure, is_retried)

    # Settling

    def settle(self, call: Call, result: list[Value] | Failure, *, is_quiet: bool = False) -> None:
        """With `is_quiet` the failure was asked for, so it does not fail a nursery."""
        if call.is_settled:
            return
        call.is_settled = True
        self._scheduler.remove(call.timer)
        del self.pending[call]
        returns, call.returns = call.returns, []
        if isinstance(result, Failure):
            self._store.failure_count += 1
            for made in returns:
                made.outcome = result
            if call.stream:
                returns.append(self._add_item(call, result))
            if not (is_quiet or call.is_cancelled or (call.nursery and call.nursery.is_stopping)):
                self._failures.append((call.label, result))
                if call.nursery:
                    call.nursery.failures.append((result, returns, call.owner is call.nursery.process))
        else:
            for made, value in zip(returns, result, strict=False):
                made.outcome = value.held_by(call.owner) if value.refs else value
        # A call that differs from all earlier ones is progress. One that repeats them may be polling.
        state = call.actor and _summarize_state(call.actor.instance)
        fingerprint = hash(
            (call.name, call.arguments._value.data, isinstance(result, list) and result[0].data, state)
        )
        if fingerprint not in self._seen or len(self.pending) > _BACKLOG:
            self._seen.add(fingerprint)
            self._scheduler.clock.stalled = 0
        call.arguments = NO_ARGUMENTS

    def fail(self, call: Call, error: BaseException, *, is_quiet: bool = False) -> None:
        if not call.is_settled:
            failure = cancelled() if call.is_cancelled else Failure(error)
            text = "is cancelled" if call.is_cancelled else f"fails with {type(error).__name__}"
            self._scheduler.note(f"{call.label} {text}")
            self.settle(call, failure, is_quiet=is_quiet)


def _summarize_state(instance: object) -> tuple[object, ...]:
    """Enough of an actor's state to tell most calls that change it from those that only poll."""
    try:
        values = object.__getattribute__(instance, "__dict__").values()
    except AttributeError:
        return ()
    return tuple(v if type(v) is int else len(v) for v in values if type(v) in (int, list, dict, set, deque))


def _is_ahead(call: Call) -> bool:
    stream, limit = call.stream, call.options.get("_generator_backpressure_num_objects", 0)
    assert stream is not None
    return bool(limit and stream.received - stream.consumed >= limit and stream.reader())


def _may_go_on(call: Call) -> bool:
    assert call.stream is not None
    return not _is_ahead(call) or call.stream.is_closed or call.is_cancelled or call.is_settled


def _check_open(call: Call) -> None:
    stream = call.stream
    assert stream is not None
    is_paced = call.options.get("_generator_backpressure_num_objects")
    if _is_ahead(call) or (is_paced and stream.is_closed and not stream.reader()):
        call.is_cancelled = True
        raise GeneratorClosed


def _returned(call: Call, value: Any) -> Outcome:
    count = call.options.get("num_returns", 1)
    values = (value,) if count == 1 or isinstance(count, str) else _split(value, count)
    text = "returns" if value is None else f"returns {show(value)}"
    return Outcome(text, [pack(one, "the result of ", call.name) for one in values])
