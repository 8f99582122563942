"""The pytest plugin. It lives outside the package, so that suites that do not use it never import tinyray.

Any pytest that is installed beside tinyray loads it, so it keeps to what pytest 6 and pluggy 0.13 have.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from tinyray.cluster_utils import Cluster
    from tinyray.testing._lasting import LastingJob
    from tinyray.testing._pytest import Run

__all__ = ["tinyray_cluster", "tinyray_module", "tinyray_session", "tinyray_shared"]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--tinyray-as-ray", action="store_true", help="make `import ray` give tinyray")
    parser.addoption("--tinyray-seed", type=int, help="the seed for tests that are marked tinyray_explore")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if early_config.known_args_namespace.tinyray_as_ray:
        from tinyray import alias_as_ray

        alias_as_ray()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "tinyray(nodes=[{'num_cpus': 2}], kill_timeout=5, node_timeout=10, head_timeout=60, namespace=None, "
        "strict=False): shapes the tinyray_cluster fixture",
    )
    config.addinivalue_line(
        "markers",
        "tinyray_explore(runs=200, seed=None, crashes=0, crash_anything=False, nodes=None): runs the test "
        "many times on a simulated cluster, each under another schedule",
    )


@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_runtestloop(session: pytest.Session) -> Generator[None, Any, None]:
    """Under pytest-cov, workers measure what this process does, and it combines their files."""
    is_measured = session.config.pluginmanager.has_plugin("_cov") and "coverage" in sys.modules
    measurement = sys.modules["coverage"].Coverage.current() if is_measured else None
    if not (measurement and hasattr(measurement.config, "serialize")):
        yield
        return
    os.environ["_TINYRAY_COVERAGE"] = ":data:" + measurement.config.serialize()
    yield
    os.environ.pop("_TINYRAY_COVERAGE", None)


@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    if isinstance(item, pytest.Function) and item.get_closest_marker("tinyray_explore"):
        from tinyray.testing._pytest import explored

        test, item.obj = item.obj, explored(item)
        yield
        item.obj = test
    else:
        yield
    if cluster_report := vars(item).get("_tinyray_report"):
        cluster_report.await_output()


@pytest.hookimpl(hookwrapper=True, optionalhook=True)
def pytest_timeout_set_timer(item: pytest.Item) -> Generator[None, Any, None]:
    """pytest-timeout has no hook for when the time is up, so this wraps what it has just armed."""
    alarm: Any = getattr(signal, "SIGALRM", None)  # a suite on Windows loads this plugin too
    earlier = alarm and signal.getsignal(alarm)
    yield
    if alarm and callable(handler := signal.getsignal(alarm)) and handler is not earlier:
        signal.signal(alarm, _after_describing(item, handler, ends_process=False))
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer) and any(argument is item for argument in thread.args):
            thread.function = _after_describing(item, thread.function, ends_process=True)


def _after_describing(
    item: pytest.Item, time_out: Callable[..., Any], *, ends_process: bool
) -> Callable[..., None]:
    def describe_first(*arguments: object) -> None:
        __tracebackhide__ = True
        try:
            if "tinyray" in sys.modules:
                from tinyray.testing._timeout import describe_hang

                sections = vars(item)["_tinyray_hang"] = describe_hang()
                for title, text in sections if ends_process else ():  # there will be no report
                    print(f"{f' {title} ':-^80}\n{text}", file=sys.stderr, flush=True)
        finally:
            time_out(*arguments)

    return describe_first


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.failed:
        report.sections += vars(item).pop("_tinyray_hang", [])
    if report.failed and (cluster_report := vars(item).get("_tinyray_report")):
        report.sections += cluster_report.sections()
    if report.when == "teardown":
        vars(item).pop("_tinyray_report", None)


@pytest.fixture(scope="session")
def _tinyray_run() -> Iterator[Run]:
    from tinyray.testing._pytest import Run

    with contextlib.closing(Run()) as run:
        yield run


@pytest.fixture
def tinyray_cluster(request: pytest.FixtureRequest, _tinyray_run: Run) -> Iterator[Cluster]:
    """A fresh cluster, connected, with one node of 2 CPUs. It is audited for leaks afterwards."""
    yield from _tinyray_run.fresh(request.node)


@pytest.fixture
def tinyray_shared(request: pytest.FixtureRequest, _tinyray_run: Run) -> Iterator[Cluster]:
    """A new job on a cluster that the whole run shares. It is audited for leaks afterwards."""
    yield from _tinyray_run.shared(request.node)


@pytest.fixture(scope="module")
def tinyray_module(request: pytest.FixtureRequest, _tinyray_run: Run) -> Iterator[Cluster]:
    """One cluster and one job for a module's tests, so that its fixtures can hold actors and objects."""
    yield from _run_lasting_job(request, _tinyray_run)


@pytest.fixture(scope="session")
def tinyray_session(request: pytest.FixtureRequest, _tinyray_run: Run) -> Iterator[Cluster]:
    """One cluster and one job for the whole run, so that its fixtures can hold actors and objects."""
    yield from _run_lasting_job(request, _tinyray_run)


def _run_lasting_job(request: pytest.FixtureRequest, run: Run) -> Iterator[Cluster]:
    from tinyray.testing._lasting import LastingJob

    return LastingJob(request, run.tree).run(vars(request.config).setdefault("_tinyray_jobs", []))


@pytest.fixture(autouse=True)
def _tinyray_lasting_job(request: pytest.FixtureRequest) -> Iterator[None]:
    jobs: list[LastingJob] = vars(request.config).get("_tinyray_jobs", [])
    with jobs[-1].during(request.node) if jobs else contextlib.nullcontext():
        yield
