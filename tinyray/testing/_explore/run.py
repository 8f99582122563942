"""One run of a scenario, on a fresh simulated cluster."""

from __future__ import annotations

import asyncio
import bdb
import contextlib
import contextvars
import gc
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tinyray._api import node_options, runtime, session
from tinyray.testing._explore import loops, watchdog
from tinyray.testing._explore.choosers import Chooser, Progress, Schedule
from tinyray.testing._explore.crashes import Crashes
from tinyray.testing._explore.nodes import Nodes
from tinyray.testing._explore.randomness import Randomness
from tinyray.testing._explore.runtime import SimulatedRuntime
from tinyray.testing._explore.scheduler import Scheduler
from tinyray.testing._explore.swapping import Swaps
from tinyray.testing._explore.threads import local
from tinyray.testing._explore.trace import origin_of, show_error


class Scenario(NamedTuple):
    function: Callable[[], object]
    crashes: int
    crash_anything: bool
    nodes: Sequence[Mapping[str, Any]] | None
    job: Mapping[str, Any]  # defaults for the arguments of `init`
    swaps: Swaps


class Result(NamedTuple):
    error: BaseException | None
    schedule: Schedule
    trace: list[str]
    steps: int
    progress: Progress
    crash_points: int
    is_abandoned: bool  # a thread would not come back to the scheduler


class _Sessions:
    """What `init` starts during a run, whether the scenario calls it or the first use does."""

    def __init__(self, scheduler: Scheduler, scenario: Scenario) -> None:
        self._scheduler = scheduler
        self._scenario = scenario
        self.crashes = Crashes(scenario.crashes, scenario.crash_anything)

    def start(self, arguments: dict[str, Any]) -> SimulatedRuntime:
        scenario = self._scenario
        given = {name: value for name, value in arguments.items() if value is not None}
        node = {name: given[name] for name in node_options.NODE_ARGUMENTS if name in given}
        is_named = not node.keys().isdisjoint(("num_cpus", "num_gpus", "resources"))
        nodes = Nodes(scenario.nodes or ([node] if is_named else None))
        return SimulatedRuntime(self._scheduler, nodes, self.crashes, {**scenario.job, **given})

    def is_driver(self) -> bool:
        return (
            local.scheduler is self._scheduler and self._scheduler.current.process is self._scheduler.driver
        )


def run(scenario: Scenario, chooser: Chooser, random_seed: int) -> Result:
    debugger = sys.gettrace() if isinstance(getattr(sys.gettrace(), "__self__", None), bdb.Bdb) else None

    def set_up_thread(scheduler: Scheduler) -> None:
        asyncio.set_event_loop(loops.AsyncioLoop(scheduler))  # as a main thread has
        if debugger:
            sys.settrace(debugger)

    def drive() -> None:
        try:
            scenario.function()
            if scenario.job.get("strict") and isinstance(active := runtime.active, SimulatedRuntime):
                for loose_end in active.cluster.calls.loose_ends():
                    raise AssertionError(f"the test is strict, and leaves an {loose_end}")
        except BaseException as error:
            if not scheduler.is_over:
                scheduler.note(f"the driver raises {show_error(error)}{origin_of(error)}")
            scheduler.end(error)
        scheduler.end(None)

    scheduler = Scheduler(chooser, set_up_thread, Randomness(random_seed))
    sessions = _Sessions(scheduler, scenario)
    scheduler.add_thread(scheduler.driver, drive, key=0).context = contextvars.copy_context()
    stuck = None
    with (
        session.redirected(sessions),
        _no_collection(),
        scheduler.randomness.seeded(),
        scenario.swaps.applied(),
    ):
        try:
            scheduler.start()
            stuck = watchdog.await_end(scheduler)
        except BaseException:  # Ctrl-C, or pytest's timeout
            scheduler.end(None)
            if stuck := scheduler.current.thread:
                stuck.interrupt()
            raise
        finally:
            trace = scheduler.trace.lines()
            scheduler.close(stuck)
    return Result(
        scheduler.error,
        scheduler.schedule,
        trace,
        scheduler.steps,
        scheduler.progress,
        sessions.crashes.points,
        bool(stuck),
    )


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """The moment at which the collector frees a handle would decide when an actor ends."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
