import contextlib
import ctypes
import functools
import logging
import os
import shutil
import signal
import sys
from pathlib import Path

import cloudpickle
import pytest

import tinyray
from tests.support import NEVER, RESULT_PREFIX, Board, Program, descendants, is_running, wait_until

pytest_plugins = ["pytest_tinyray"]

PR_SET_CHILD_SUBREAPER = 36

_trees = []  # The plugin's keeper and spawner outlive each test.

DRIVER_MAIN = f"""
import json, pathlib, pickle, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background pytest hands it down ignored.
function = pickle.loads(pathlib.Path(sys.argv[1]).read_bytes())
print("\\n" + {RESULT_PREFIX!r} + json.dumps(function()), flush=True)
"""


def pytest_addoption(parser):
    parser.addoption("--mode", choices=["chaos", "local", "explore"], help="how the `session` fixture runs")
    parser.addoption("--explore-runs", type=int, default=4, help="of each test, with --mode=explore")
    parser.addoption("--chaos-seed", type=int, help="by default, each test draws its own")


def pytest_collection_modifyitems(config, items):
    if mode := config.option.mode:

        def applies(item):
            is_exempt = mode != "chaos" and item.get_closest_marker("processes")
            if mode == "explore":
                is_exempt = is_exempt or not item.get_closest_marker("portable")
                is_exempt = is_exempt or item.get_closest_marker("unsimulated")
            return "session" in item.fixturenames and not is_exempt

        config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
        items[:] = filter(applies, items)
    for item in items if mode == "explore" else ():
        item.obj = _afresh(item, item.obj)
        item.add_marker(pytest.mark.tinyray_explore(runs=config.option.explore_runs, seed=0))
        if not any("nodes" in mark.kwargs for mark in item.iter_markers("tinyray")):
            item.add_marker(pytest.mark.tinyray(nodes=[{"num_cpus": 2}]))


def _afresh(item, test):
    """All runs of an explored test get the same fixtures."""

    @functools.wraps(test)
    def run(**fixtures):
        if board := item.funcargs.get("board"):
            board.clear()
        if folder := item.funcargs.get("tmp_path"):
            shutil.rmtree(folder)
            folder.mkdir()
        tinyray.init()
        return test(**fixtures)

    return run


def pytest_configure(config):
    os.environ.pop("TINYRAY_ADDRESS", None)  # Or a plain init() would join a real cluster.
    config.addinivalue_line("markers", "processes: needs workers to be real processes")
    config.addinivalue_line("markers", "unsimulated: needs something that `explore` does not have")
    config.addinivalue_line("markers", "logs_errors: tinyray is expected to log an error")
    # Orphans now come to this process, so whatever a test starts stays among its descendants.
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def _descendants():
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return set()  # The usual case, with no scan of /proc.
    return descendants()


@pytest.fixture(scope="session")
def _tinyray_run(_tinyray_run):
    _trees.append(_tinyray_run.tree)
    return _tinyray_run


def _survivors(earlier):
    earlier = earlier.union(*(tree.own_pids() for tree in _trees))
    for pid in _descendants() - earlier:
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, os.WNOHANG)
    return {pid for pid in _descendants() - earlier if is_running(pid)}


@pytest.fixture(autouse=True)
def no_leaked_process():
    earlier = _descendants()
    yield
    try:
        wait_until(lambda: not _survivors(earlier), timeout=3)
    except AssertionError:
        leaked = []
        for pid in _survivors(earlier):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                command = Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ")
                leaked.append(f"{pid}: {command}")
                os.kill(pid, signal.SIGKILL)
        raise AssertionError("the test leaked processes:\n" + "\n".join(leaked)) from None


@pytest.fixture(autouse=True)
def no_logged_error(request):
    """A handler that raises, or a part that crashes, is a bug even if a retry hides it."""
    errors = []
    handler = logging.Handler(logging.ERROR)
    handler.emit = lambda record: errors.append(handler.format(record))
    logging.getLogger("tinyray").addHandler(handler)
    yield
    logging.getLogger("tinyray").removeHandler(handler)
    if errors and not request.node.get_closest_marker("logs_errors"):
        pytest.fail("tinyray logged errors:\n" + "\n".join(errors), pytrace=False)


@pytest.fixture
def session(request):
    """The session that the API tests run in: one node with two CPUs."""
    if request.config.option.mode == "local":
        with tinyray.init(num_cpus=2, local_mode=True):
            yield
    elif request.config.option.mode == "explore":
        yield  # Each run has its own.
    else:
        cluster = request.getfixturevalue("tinyray_cluster")
        if request.config.option.mode == "chaos":
            cluster.faults.chaos(request.config.option.chaos_seed)
        yield


@pytest.fixture
def shutdown_after():
    """For tests that call `init` themselves."""
    yield
    tinyray.shutdown()


@pytest.fixture
def cluster(request, _tinyray_run):
    """A head with two CPUs, joined by this process. Nothing passes by waiting out its kill timeout."""
    yield from _tinyray_run.fresh(request.node, kill_timeout=NEVER, namespace="shared")


@pytest.fixture
def board(tmp_path_factory):
    board = Board(tmp_path_factory.mktemp("board"))
    yield board
    board.close()


@pytest.fixture
def python(tmp_path_factory):
    """Start `python *arguments`, and return a `Program`."""
    programs = []

    def start(*arguments, **options):
        programs.append(Program(tmp_path_factory.mktemp("program"), arguments, **options))
        return programs[-1]

    yield start
    for program in programs:
        program.kill()
        sys.stderr.write(program.stderr)  # Shown if the test failed.


@pytest.fixture
def driver(python, tmp_path_factory):
    """Run a local function as the main program of a new process, and return a `Program`."""

    def start(function, **options):
        path = tmp_path_factory.mktemp("driver") / "function"
        path.write_bytes(cloudpickle.dumps(function))
        return python("-c", DRIVER_MAIN, path, **options)

    return start
