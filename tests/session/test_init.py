import logging
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import tinyray
from tests.support import NEVER, Puppet, UserError, descendants, echo, fetch, run, wait_until

pytestmark = pytest.mark.usefixtures("shutdown_after")


def test_init_and_shutdown_change_is_initialized():
    tinyray.shutdown()
    assert not tinyray.is_initialized()
    tinyray.init(address="local", num_cpus=1, include_dashboard=False, logging_level=logging.WARNING)
    assert tinyray.is_initialized()
    tinyray.shutdown()
    assert not tinyray.is_initialized()


def test_init_is_a_context_manager():
    with pytest.raises(UserError), tinyray.init(num_cpus=1):
        assert fetch(echo.remote(1)) == 1
        raise UserError
    assert not tinyray.is_initialized()


@pytest.mark.parametrize("first_use", ["task", "put", "actor"])
def test_first_use_starts_a_session(first_use):
    start = {"task": echo.remote, "put": tinyray.put, "actor": lambda n: Puppet.remote().keep.remote(n)}
    assert fetch(start[first_use](1)) == 1
    assert tinyray.is_initialized()


def test_threads_that_race_to_first_use_share_one_session():
    barrier = threading.Barrier(4)

    def use(number):
        barrier.wait()
        return echo.remote(number)

    with ThreadPoolExecutor(4) as threads:
        assert fetch(list(threads.map(use, range(4)))) == [0, 1, 2, 3]


def test_a_second_init_raises_unless_told_to_ignore_it():
    tinyray.init(num_cpus=1)
    ref = tinyray.put(1)
    with pytest.raises(RuntimeError, match="ignore_reinit_error"):
        tinyray.init()
    tinyray.init(num_cpus=5, ignore_reinit_error=True)
    assert tinyray.cluster_resources()["CPU"] == 1
    assert fetch(ref) == 1


def test_the_arguments_shape_the_session():
    tinyray.init(
        num_cpus=3, num_gpus=2, resources={"disk": 1.5}, object_store_memory=1 << 24, namespace="mine"
    )
    expected = {"CPU": 3, "GPU": 2, "disk": 1.5, "object_store_memory": 1 << 24}
    assert expected.items() <= tinyray.cluster_resources().items()
    assert expected.items() <= tinyray.available_resources().items()
    assert tinyray.get_runtime_context().namespace == "mine"


def test_the_default_cpu_count_honours_affinity(driver):
    def program():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        tinyray.init()
        return tinyray.cluster_resources()["CPU"]

    assert driver(program).result() == 1


@pytest.mark.parametrize(
    ("options", "culprit"),
    [
        ({"num_cpu": 1}, "num_cpu"),
        ({"num_cpus": -1}, "num_cpus"),
        ({"num_gpus": "many"}, "num_gpus"),
        ({"resources": {"disk": -1}}, "disk"),
        ({"resources": {"CPU": 1}}, "num_cpus"),
        ({"object_store_memory": -1}, "object_store_memory"),
        ({"kill_timeout": -1}, "kill_timeout"),
        ({"node_timeout": "soon"}, "node_timeout"),
        ({"head_timeout": -1}, "head_timeout"),
        ({"namespace": 1}, "namespace"),
    ],
)
def test_a_bad_argument_is_named_and_starts_nothing(options, culprit):
    before = descendants()
    with pytest.raises((TypeError, ValueError), match=culprit):
        tinyray.init(**options)
    assert not tinyray.is_initialized()
    assert descendants() <= before


def test_another_operating_system_gets_a_clear_message(python):
    program = python("-c", "import sys; sys.platform = 'darwin'; import tinyray; tinyray.init()")
    assert program.wait() != 0
    assert "Linux" in program.stderr.splitlines()[-1]


def test_definitions_carry_over_to_the_next_session_and_refs_do_not():
    with tinyray.init(num_cpus=1):
        old_ref, old_actor = echo.remote(1), Puppet.remote()
        fetch([old_ref, old_actor.pid.remote()])
    tinyray.init(num_cpus=1)
    assert fetch([echo.remote(2), Puppet.remote().keep.remote("item")]) == [2, 1]
    for use in (fetch, lambda ref: tinyray.wait([ref], timeout=1), echo.remote):
        with pytest.raises(ValueError):
            use(old_ref)
    with pytest.raises((ValueError, tinyray.exceptions.RayActorError)):
        fetch(old_actor.pid.remote())


def test_shutdown_wakes_those_who_wait(board):
    tinyray.init(num_cpus=1)
    ref = run.remote(board.hang, "task")
    future = ref.future()
    with ThreadPoolExecutor(1) as thread:
        blocked = thread.submit(tinyray.get, ref, timeout=NEVER / 10)
        board.wait("task")
        tinyray.shutdown()
        for waiter in (blocked, future):
            assert isinstance(waiter.exception(10), tinyray.exceptions.RayError | RuntimeError | ValueError)


def test_a_nursery_whose_tasks_a_shutdown_has_cut_short_does_not_end_quietly(shutdown_after):
    tinyray.init(num_cpus=1)
    core = tinyray.put(None)._worker
    with pytest.raises(tinyray.exceptions.RaySystemError, match="shut down"), tinyray.nursery():
        tinyray.remote(num_cpus=2)(lambda: None).remote()
        core.abandon(tinyray.exceptions.RaySystemError("tinyray was shut down"))  # its first step


def test_an_interrupt_while_the_background_thread_starts_leaves_no_thread(monkeypatch):
    def start_and_interrupt(thread):
        start(thread)
        started.append(thread)
        raise KeyboardInterrupt

    start, started = threading.Thread.start, []
    with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):
        patches.setattr(threading.Thread, "start", start_and_interrupt)
        tinyray.init(num_cpus=1)
    wait_until(lambda: started and not started[0].is_alive())
