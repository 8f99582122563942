"""For a job under the `import ray` alias: where the outcome of a call in Ray is not tinyray's own."""

from __future__ import annotations

import inspect
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from tinyray._core_worker.ref import DynamicObjectRefGenerator
from tinyray._core_worker.task import CANCELLED
from tinyray._model.payloads import Failure
from tinyray._objects.serialization import dump_error
from tinyray._worker.execution import Executor, Outcome, wrong_count
from tinyray._worker.inbox import Call
from tinyray._worker.tracebacks import describe
from tinyray.exceptions import RayError


class RayExecutor(Executor):
    def returned(self, call: Call, value: Any) -> Outcome:
        if call.asked_to_exit:  # even though it caught the exit
            sys.exit(0)
        if call.cancelled and self._core.me.actor and not self._is_async:
            return CANCELLED, 0, ()
        if isinstance(value, RayError) and not call.spec.full_name.startswith("tinyray."):
            return dump_error(value), 0, ()
        if inspect.isgenerator(value) and call.spec.num_returns:
            return self._yielded(call, value)
        return super().returned(call, value)

    def _yielded(self, call: Call, items: Iterator[Any]) -> Outcome:
        """For a fixed `num_returns`, spare items are dropped, and an error takes only the missing ones."""
        count, values = call.spec.num_returns, []
        try:
            for item in itertools.islice(items, count):
                values.append(item)
            if len(values) < count:
                raise wrong_count(count, len(values))
        except Exception as error:
            failure, flags, _ = self.raised(call, error)
            if flags or not values:
                raise
            assert isinstance(failure, Failure)
            missing = count - len(values)
            results, flags, refs = super().returned(call, values + [None] * missing)
            assert not isinstance(results, Failure)
            return [*results[:-missing], *[failure] * missing], flags, refs
        return super().returned(call, values[0] if count == 1 else values)

    def stream(self, call: Call, items: Any, flush: Callable[[Call], None]) -> object:
        """A dynamic generator's error follows its items, as a streaming one's does."""
        if call.spec.yields != "dynamic" or call.spec.retry_exceptions:
            return super().stream(call, items, flush)
        refs = DynamicObjectRefGenerator()
        try:
            refs.extend(map(self._core.values.put, items))
        except Exception as error:
            failure, _, _ = self.raised(call, error)
            assert isinstance(failure, Failure)
            refs.append(failed := self._core.tasks.new_ref())
            failed._payload = failure
        return refs

    def raised(self, call: Call, error: BaseException) -> Outcome:
        if type(error).__name__ == ("CancelledError" if self._is_async else "KeyboardInterrupt"):
            call.cancelled = True  # Ray takes every interrupt for a cancel
        return super().raised(call, error)

    def describe(self, error: BaseException, name: str) -> str:
        try:
            actor = "" if self.instance is None else f", repr={self.instance!r}"
        except Exception:
            actor = ""
        return describe(error, f"ray::{name}() (pid={os.getpid()}, ip={self._core.me.node.ip}{actor})")

    @property
    def _is_async(self) -> bool:
        return bool(self._core.me.actor and self._core.me.actor[0].async_backend)
