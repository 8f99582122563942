"""`explore`: runs a scenario under many schedules, and reports the first that fails."""

from __future__ import annotations

import asyncio
import functools
import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tinyray._annotations import signature_of
from tinyray._api import checks
from tinyray.testing._explore import choosers, seeds
from tinyray.testing._explore.nodes import Nodes
from tinyray.testing._explore.planner import Planner
from tinyray.testing._explore.run import Result, Scenario, run
from tinyray.testing._explore.scheduler import Stuck, UncontrolledError
from tinyray.testing._explore.shrinking import is_same_failure, shrink
from tinyray.testing._explore.swapping import Swaps
from tinyray.testing._explore.trace import origin_of, show_error
from tinyray.testing._node import check_node_list

_MOST_SWITCHES_IN_SEED = 100
_SHOWN_LINES = 50  # at each end of a long trace

_exploring = threading.Lock()


class ScheduleFailure(AssertionError):
    """A scenario failed under some schedule. `seed` replays that run, and `trace` lists its events."""

    __module__ = "tinyray.testing"

    def __init__(self, message: str, seed: int, trace: list[str]) -> None:
        super().__init__(message, seed, trace)
        self.seed = seed
        self.trace = trace

    def __str__(self) -> str:
        return str(self.args[0])


def explore(
    scenario: Callable[[], object],
    *,
    runs: int = 200,
    seed: int | None = None,
    crashes: int = 0,
    crash_anything: bool = False,
    nodes: Sequence[Mapping[str, Any]] | None = None,
) -> None:
    """Call `scenario` up to `runs` times, each on a fresh simulated cluster and under another schedule.

    In each run, up to `crashes` workers are killed: only those whose work may be retried or restarted,
    unless `crash_anything` is set. Resources are plentiful, unless `nodes` lists what each node has.
    A failure's `seed` replays that one run, and any other makes the whole search repeatable.
    """
    __tracebackhide__ = True
    search(scenario, {}, runs=runs, seed=seed, crashes=crashes, crash_anything=crash_anything, nodes=nodes)


def search(
    function: Callable[[], object],
    job: Mapping[str, Any],
    *,
    runs: int = 200,
    seed: int | None = None,
    crashes: int = 0,
    crash_anything: bool = False,
    nodes: Sequence[Mapping[str, Any]] | None = None,
) -> None:
    __tracebackhide__ = True
    if not _is_plain(function):
        raise TypeError(f"explore() takes a plain function with no arguments, not {function!r}")
    checks.whole("runs", runs, 1)
    checks.whole("crashes", crashes)
    checks.flag("crash_anything", crash_anything)
    if seed is not None and (type(seed) is not int or seed < 0):
        raise (ValueError if type(seed) is int else TypeError)(f"seed must be an int from 0 up, not {seed!r}")
    if nodes is not None:
        check_node_list(nodes)
        Nodes(nodes)  # checks each node's arguments
    if not _exploring.acquire(blocking=False):
        raise RuntimeError("explore() is already running in this process, and two cannot overlap")
    try:
        scenario = Scenario(functools.partial(_call, function), crashes, crash_anything, nodes, job, Swaps())
        if seed is not None and seed > seeds.LARGEST_SMALL_SEED:
            _replay(scenario, seed)
        else:
            _search(scenario, runs, Planner(seed))
    finally:
        _exploring.release()


def _is_plain(function: Callable[[], object]) -> bool:
    try:
        signature_of(function, follow_wrapped=False).bind()
    except TypeError:
        return False
    return not (inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function))


def _call(function: Callable[[], object]) -> None:
    __tracebackhide__ = True
    if inspect.iscoroutine(result := function()):
        asyncio.run(result)


def _search(scenario: Scenario, runs: int, planner: Planner) -> None:
    __tracebackhide__ = True
    for number in range(1, runs + 1):
        plan = planner.plan()
        rerun = functools.partial(run, scenario, random_seed=plan.seed)
        found = rerun(choosers.from_plan(plan))
        if not _has_failed(found):
            planner.learn(found.progress, found.crash_points)
            continue
        small = found if found.is_abandoned else shrink(found, rerun)
        is_short = small.schedule.switches <= _MOST_SWITCHES_IN_SEED
        failure, choices = (small, small.schedule.choices) if is_short else (found, plan)
        remark = ""
        if is_short and not isinstance(failure.error, Stuck):
            again = rerun(choosers.Replay(small.schedule.choices))
            if not is_same_failure(again, failure):
                remark = (
                    "\nThat schedule did not fail again, so the scenario depends on something else too, "
                    "such as a global or a file that an earlier run has changed."
                )
        seed = seeds.encode(seeds.Replayed(plan.seed, scenario.crashes, choices))
        raise _report(failure, seed, f"run {number} of {runs}", remark) from failure.error


def _replay(scenario: Scenario, seed: int) -> None:
    __tracebackhide__ = True
    random_seed, crashes, choices = seeds.decode(seed)
    chooser = choosers.from_plan(choices) if isinstance(choices, choosers.Plan) else choosers.Replay(choices)
    if _has_failed(result := run(scenario._replace(crashes=crashes), chooser, random_seed)):
        raise _report(result, seed, "the replayed run", "") from result.error


def _has_failed(result: Result) -> bool:
    """What is no fault of the schedule, such as a skip or a debugger's `quit`, is raised as it is."""
    __tracebackhide__ = True
    error = result.error
    is_passed_on = type(error).__name__ in ("Skipped", "SkipTest", "XFailed", "Exit", "BdbQuit")
    if error is not None and (is_passed_on or isinstance(error, UncontrolledError | KeyboardInterrupt)):
        raise error
    return error is not None


def _report(result: Result, seed: int, which: str, remark: str) -> ScheduleFailure:
    error, lines = result.error, result.trace
    assert error is not None
    if len(lines) > 3 * _SHOWN_LINES:
        lines = [*lines[:_SHOWN_LINES], "... (.trace has more) ...", *lines[-_SHOWN_LINES:]]
    what = str(error) if isinstance(error, Stuck) else show_error(error) + origin_of(error)
    events = "".join(f"\n  {line}" for line in lines)
    advice = f"To replay it: pytest --tinyray-seed={seed}, or explore(..., seed={seed})"
    return ScheduleFailure(f"{which} failed: {what}\n{events}\n\n{advice}{remark}", seed, result.trace)
