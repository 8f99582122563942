"""`nursery` in the simulation. A supervisor runs beside the body, as it does on a real cluster."""

from __future__ import annotations

import contextlib
from types import TracebackType
from typing import Self

from tinyray._core_worker.nursery import raise_outcome
from tinyray._core_worker.scopes import Aborted
from tinyray._model.death import Death
from tinyray.testing._explore import loops
from tinyray.testing._explore.activities import Condition
from tinyray.testing._explore.cluster import Cluster
from tinyray.testing._explore.work import Actor, Call, Nursery, current_nursery, is_aborted


class SimulatedNursery:
    def __init__(self, cluster: Cluster, timeout: float | None) -> None:
        self._cluster = cluster
        self._scheduler = cluster.scheduler
        self._timeout = timeout
        self._is_used = self._is_done = self._timed_out = False

    def __enter__(self) -> Self:
        if self._is_used:
            raise RuntimeError("a nursery can be entered only once: call tinyray.nursery() again")
        self._scheduler.check_thread()
        self._is_used, process = True, self._scheduler.current.process
        self._deadline = None if self._timeout is None else self._scheduler.clock.now + self._timeout
        self._outer, self._nursery = current_nursery.get(), Nursery(process)
        self._nursery.is_stopping = self._nursery.woke_body = is_aborted()
        current_nursery.set(self._nursery)
        self._scheduler.add_thread(process, self._supervise).name = f"a nursery of {process.name}"
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._end_body(error)
        with self._cluster.calls.lending_cpu():
            try:
                self._scheduler.wait(lambda: self._is_done, None, lambda: "the end of its nursery")
            except KeyboardInterrupt:
                self._nursery.body_failed = True
                self._scheduler.wait(lambda: self._is_done)
                raise
        self._raise(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._end_body(error)
        while not self._is_done:
            try:
                with loops.shielded() if self._nursery.body_failed else contextlib.nullcontext():
                    await loops.until(
                        self._scheduler, lambda: self._is_done, lambda: "the end of its nursery"
                    )
            except BaseException as interrupt:
                self._end_body(error := error or interrupt)
        self._raise(error)

    def _end_body(self, error: BaseException | None) -> None:
        self._scheduler.check_thread()
        current_nursery.set(self._outer)
        self._nursery.body_ended = True
        self._nursery.body_failed |= error is not None

    def _raise(self, error: BaseException | None) -> None:
        nursery = self._nursery
        failures = [failure.fetch() for failure, _, _ in nursery.failures if not failure.is_fetched]
        raise_outcome(error, nursery.woke_body, failures, self._timeout if self._timed_out else None)
        if is_aborted():
            raise Aborted

    # The supervisor

    def _calls(self) -> list[Call]:
        return [call for call in self._cluster.calls.pending if self._nursery in call.nurseries()]

    def _actors(self) -> list[Actor]:
        return [
            a for a in self._cluster.actors.living if not a.is_detached and self._nursery in a.nurseries()
        ]

    def _has_failed(self) -> bool:
        nursery = self._nursery
        if nursery.body_failed or (nursery.outer and nursery.outer.is_stopping):
            return True
        return any(
            (nursery.body_ended and (is_own or not self._calls()))
            or not any(o.is_referenced() for o in objects)
            for failure, objects, is_own in nursery.failures
            if not failure.is_fetched
        )

    def _reach(self, condition: Condition) -> bool:
        """False if the nursery fails first, or its time is up."""
        seconds = None if self._deadline is None else self._deadline - self._scheduler.clock.now
        self._timed_out = not self._scheduler.wait(lambda: self._has_failed() or condition(), seconds)
        return not (self._timed_out or self._has_failed())

    def _supervise(self) -> None:
        if not self._end_normally():
            nursery = self._nursery
            self._scheduler.note(f"a nursery of {nursery.process.name} aborts what it has started")
            nursery.is_stopping = True
            nursery.woke_body |= not nursery.body_ended
            self._abort()
            self._scheduler.wait(lambda: nursery.body_ended)
            self._abort()
        self._is_done = True

    def _end_normally(self) -> bool:
        if not self._reach(lambda: self._nursery.body_ended):
            return False
        for call in self._calls():
            if call.stream and call.owner is self._nursery.process:
                call.stream.is_closed = True
        if not self._reach(lambda: not self._calls()):
            return False
        for actor in self._actors():
            self._cluster.actors.retire(actor, "out_of_scope")
        return self._reach(lambda: not self._actors())

    def _abort(self) -> None:
        for call in self._calls():
            self._cluster.cancel(call, force=True)
        for actor in self._actors():
            self._cluster.actors.end(actor, Death("killed", "sigkill", signal=9))
        self._scheduler.wait(lambda: not self._calls(), self._cluster.limits.kill_timeout)
