"""The memory monitor, within limits that are far below the machine's memory."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import tinyray
from tests.support import NEVER, Puppet, echo, error_of, fetch, is_running, run, wait_until
from tinyray._process import machine
from tinyray.cluster_utils import Cluster
from tinyray.exceptions import ActorDiedError, OutOfMemoryError, RayActorError

MB = 1_000_000
LIMIT = 120 * MB  # one worker that holds 70 MB fits, and two do not

pytestmark = pytest.mark.usefixtures("shutdown_after")


@pytest.fixture
def node():
    tinyray.init(num_cpus=3, memory_limit=LIMIT)


@tinyray.remote
def hold(board, name, megabytes=70):
    board.post(f"{name} began")
    data = b"x" * (megabytes * MB)
    board.pause(name)
    return len(data) // MB


def allocate(megabytes=70):
    return b"x" * (megabytes * MB)


def grow(board, megabytes):
    data = allocate(megabytes)
    board.hang("grown")
    return data


def keep(actor, megabytes=70):
    return actor.run.remote(lambda: setattr(sys, "kept", allocate(megabytes)))


def await_kill(board, name, attempt=1):
    pid = board.wait(f"{name} began", attempt)
    wait_until(lambda: not is_running(pid))


def test_the_newest_task_makes_way_and_pays_no_retry(node, board):
    old = hold.remote(board, "old")
    board.wait("old")
    new = hold.options(max_retries=1).remote(board, "new")
    await_kill(board, "new", attempt=2)
    board.resume("old"), board.resume("new")
    assert fetch([old, new]) == [70, 70]
    assert board.count("old began") == 1


@pytest.mark.long
def test_retriable_work_goes_first_though_it_is_older(node, board):
    old = hold.remote(board, "old")
    board.wait("old")
    new = hold.options(max_retries=0).remote(board, "new")
    await_kill(board, "old")
    board.resume("old"), board.resume("new")
    assert fetch([old, new]) == [70, 70]


def test_tasks_that_fit_only_one_at_a_time_all_finish(node):
    def work(number):
        data = allocate()
        time.sleep(0.15)
        return number + data.count(b"y")

    assert fetch([run.options(max_retries=1).remote(work, number) for number in range(6)]) == list(range(6))


def test_what_does_not_fit_alone_fails_even_with_endless_retries(node, board):
    assert isinstance(error_of(hold.options(max_retries=-1).remote(board, "huge", 150)), OutOfMemoryError)
    assert fetch(echo.remote(1)) == 1


def test_the_error_lists_who_used_what(node, board):
    actor = Puppet.remote()
    fetch(keep(actor, 40))
    other = hold.options(max_retries=0, name="bystander").remote(board, "other", 20)
    other_pid = board.wait("other")
    error = error_of(hold.options(max_retries=0).remote(board, "new", 60))
    assert isinstance(error, OutOfMemoryError)
    for words in (
        "task hold",
        "memory_limit is 120.0 MB",
        f"MB  actor Puppet (pid {fetch(actor.pid.remote())})",
        f"MB  task bystander (pid {other_pid})",
        f"MB  task hold (pid {board.wait('new began')}) <- killed",
    ):
        assert words in str(error)
    board.resume("other")
    assert fetch(other) == 20


@pytest.mark.long
def test_a_child_that_never_fits_beside_its_parent_fails(node, board):
    def parent():
        data = allocate()
        return tinyray.get(hold.options(max_retries=1).remote(board, "child")), len(data)

    assert isinstance(error_of(run.remote(parent)), OutOfMemoryError)
    assert board.count("child began") == 2


def test_idle_workers_go_before_any_work(node, board):
    fetch(
        run.options(num_cpus=2).remote(lambda: setattr(sys, "kept", allocate()) or board.post("idle began"))
    )
    ref = hold.options(max_retries=0).remote(board, "task")
    await_kill(board, "idle")
    board.resume("task")
    assert fetch(ref) == 70


@pytest.mark.long
def test_tasks_that_each_leave_a_little_behind_all_finish(node):
    def leak():
        vars(sys).setdefault("kept", []).append(allocate(10))
        time.sleep(0.02)

    assert fetch([run.options(num_cpus=3).remote(leak) for _ in range(30)]) == [None] * 30


def test_an_actor_restarts_while_it_may(node, board):
    actor = Puppet.options(max_restarts=1).remote(on_start=lambda: board.post("started"))
    first = error_of(actor.run.remote(grow, board, 150))
    assert isinstance(first, OutOfMemoryError) and isinstance(first, RayActorError)
    board.wait("started", 2)
    last = error_of(actor.run.remote(grow, board, 150))
    assert isinstance(last, OutOfMemoryError) and isinstance(last, ActorDiedError)


@pytest.mark.long
def test_pages_that_are_shared_count_once(node, board):
    numpy = pytest.importorskip("numpy")

    def fork_and_read(array):
        data = allocate(50)
        for _ in range(3):
            if os.fork() == 0:
                time.sleep(NEVER)
        total = int(array.sum())
        board.pause("reading")
        return total, len(data)

    ref = run.options(max_retries=0).remote(fork_and_read, tinyray.put(numpy.ones(150 * MB, "uint8")))
    board.wait("reading")
    witness = run.options(max_memory=10 * MB).remote(grow, board, 15)  # its end shows that the monitor looked
    assert "its max_memory" in str(error_of(witness))
    board.resume("reading")
    assert fetch(ref) == (150 * MB, 50 * MB)


def test_by_default_the_machines_memory_is_the_limit(monkeypatch, board):
    def memory_in_use():
        is_full = any(map(is_running, board.read("task")))
        return [((960 if is_full else 940) * MB, 1000 * MB)]

    monkeypatch.setattr(machine, "memory_in_use", memory_in_use)
    tinyray.init(num_cpus=1)
    error = error_of(hold.options(max_retries=0).remote(board, "task", 20))
    assert isinstance(error, OutOfMemoryError)
    assert "960.0 MB of the node's 1,000.0 MB" in str(error)
    assert fetch(run.remote(lambda: Path("/proc/self/oom_score_adj").read_text())) == "1000\n"


def test_max_memory_ends_that_task_alone_and_for_good(cluster, board):
    other = hold.remote(board, "other")
    board.wait("other")
    error = error_of(hold.options(max_memory=40 * MB, retry_exceptions=True).remote(board, "limited"))
    assert isinstance(error, OutOfMemoryError)
    assert "its max_memory is 40.0 MB" in str(error)
    board.resume("other")
    assert (fetch(other), board.count("limited began"), board.count("other began")) == (70, 1, 1)


def test_max_memory_counts_children(cluster):
    command = [sys.executable, "-c", f"import time; data = b'x' * {70 * MB}; time.sleep({NEVER})"]
    assert isinstance(
        error_of(run.options(max_memory=40 * MB).remote(subprocess.run, command)), OutOfMemoryError
    )


def test_max_memory_counts_nothing_that_an_earlier_task_left(cluster):
    leak = run.options(num_cpus=2, max_memory=40 * MB)
    count = lambda: len(vars(sys).setdefault("kept", []).append(1) or sys.kept)  # noqa: E731
    assert fetch([leak.remote(count) for _ in range(3)]) == [1, 1, 1]


def test_an_actor_past_its_max_memory_is_not_restarted(cluster, board):
    actor = Puppet.options(max_memory=40 * MB, max_restarts=-1, max_task_retries=-1).remote()
    for ref in (actor.run.remote(grow, board, 70), actor.pid.remote()):
        error = error_of(ref)
        assert isinstance(error, OutOfMemoryError) and isinstance(error, ActorDiedError)


@pytest.mark.long
def test_each_node_has_its_own_limit(board):
    with Cluster(initialize_head=True, connect=True, head_node_args={"resources": {"roomy": 1}}) as cluster:
        cluster.add_node(memory_limit=40 * MB, resources={"tight": 1})
        roomy, tight = (hold.options(resources={name: 1}).remote(board, name) for name in ("roomy", "tight"))
        assert isinstance(error_of(tight), OutOfMemoryError)
        board.resume("roomy")
        assert fetch(roomy) == 70


@pytest.mark.parametrize(
    ("value", "error"), [(8, ValueError), (-1, ValueError), ("8GB", TypeError), (True, TypeError)]
)
def test_a_bad_limit_is_refused_by_name(value, error):
    with pytest.raises(error, match="memory_limit"):
        tinyray.init(memory_limit=value)
    with pytest.raises(error, match="max_memory"):
        echo.options(max_memory=value)
