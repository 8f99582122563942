import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

import tinyray
from tests.support import NEVER, PATIENCE, Puppet, descendants, echo, error_of, fetch, run, wait_until
from tinyray.exceptions import ActorDiedError, TaskCancelledError, WorkerCrashedError


@pytest.fixture
def local():
    with tinyray.init(num_cpus=2, local_mode=True):
        yield


def price():
    return 1


@tinyray.remote
def double_price():
    return 2 * price()


def test_tasks_and_actors_run_in_this_process():
    before = descendants()
    with tinyray.init(num_cpus=2, local_mode=True):
        assert fetch([run.remote(os.getpid), Puppet.remote().pid.remote()]) == [os.getpid()] * 2
        assert descendants() == before


def test_a_task_sees_a_patch_for_just_as_long_as_it_is_in_place(local):
    assert fetch(double_price.remote()) == 2
    with mock.patch(f"{__name__}.price", return_value=5) as fake:
        assert fetch(double_price.remote()) == 10
    fake.assert_called_once_with()
    assert fetch(double_price.remote()) == 2


def test_an_actor_can_use_a_mock_that_its_class_captured(local):
    gateway = mock.Mock()

    @tinyray.remote
    class Till:
        def charge(self, amount):
            gateway.charge(amount)

    fetch(Till.remote().charge.remote(3))
    gateway.charge.assert_called_once_with(3)


def test_a_breakpoint_stops_in_the_task(local, monkeypatch):
    stops = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: stops.append(sys._getframe(1).f_locals["number"]))

    @tinyray.remote
    def stop(number):
        breakpoint()

    fetch(stop.remote(7))
    assert stops == [7]


def test_values_are_copies_and_pickling_mistakes_show(local):
    items, lock = [], threading.Lock()
    assert fetch(run.remote(lambda given: given.append(1) or given, items)) == [1]
    assert items == []
    with pytest.raises(TypeError, match="lock"):
        echo.remote(lock)
    with pytest.raises(TypeError, match="lock"):
        tinyray.remote(lambda: lock.locked()).remote()
    assert isinstance(error_of(run.remote(threading.Lock)), TypeError)


def test_a_function_may_capture_refs_and_handles(local):
    actor, ref = Puppet.remote(), tinyray.put("kept")
    assert fetch(tinyray.remote(lambda: fetch(actor.keep.remote(ref))).remote()) == 1


def test_a_thread_that_a_task_starts_belongs_to_its_worker(local):
    def fan_out():
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(fetch, [echo.remote(number) for number in range(3)]))

    assert fetch(run.remote(fan_out)) == [0, 1, 2]


@pytest.mark.parametrize("force", [False, True])
def test_a_busy_task_can_be_cancelled(local, board, force):
    def spin():
        board.post("spinning")
        try:
            while True:
                pass
        finally:
            board.post("unwound")

    ref = run.remote(spin)
    board.wait("spinning")
    tinyray.cancel(ref, force=force)
    assert isinstance(error_of(ref), TaskCancelledError)
    board.wait("unwound")


@pytest.mark.parametrize("max_concurrency", [1, 2])
def test_killing_an_actor_whose_thread_is_stuck_does_not_wait_for_it(local, board, max_concurrency):
    stuck = threading.Lock()
    stuck.acquire()

    def get_stuck():
        board.post("stuck")
        stuck.acquire(timeout=NEVER)

    with mock.patch.object(os, "get_stuck", get_stuck, create=True):
        actor = Puppet.options(max_concurrency=max_concurrency, num_cpus=2).remote()
        ref = actor.run.remote(lambda: os.get_stuck())
        board.wait("stuck")
    tinyray.kill(actor, wait=True)
    assert isinstance(error_of(ref), ActorDiedError)
    assert fetch(echo.remote(1)) == 1
    stuck.release()


def test_an_exit_ends_only_its_worker(local):
    assert isinstance(error_of(run.options(max_retries=0).remote(sys.exit, 3)), WorkerCrashedError)
    actor = Puppet.options(max_restarts=1, max_task_retries=1).remote()
    assert fetch(actor.keep.remote("lost")) == 1
    tinyray.kill(actor, no_restart=False, wait=True)
    assert fetch(actor.kept.remote()) == []


def test_a_task_cannot_shut_the_session_down(local):
    fetch(run.remote(tinyray.shutdown))
    assert fetch(echo.remote(1)) == 1


def test_shutdown_leaves_no_thread_and_no_patch():
    threads, start = set(threading.enumerate()), threading.Thread.start

    @tinyray.remote
    class Sleeper:
        async def nap(self):
            import asyncio

            await asyncio.sleep(NEVER)

    with tinyray.init(num_cpus=2, local_mode=True):
        actors = [Sleeper.remote(), Puppet.remote(), Puppet.options(max_concurrency=2).remote()]
        actors[0].nap.remote()
        fetch([echo.remote(), *(actor.__ray_ready__.remote() for actor in actors)])
    wait_until(lambda: set(threading.enumerate()) <= threads, PATIENCE)
    assert threading.Thread.start is start
    assert not tinyray.is_initialized()


def test_a_runtime_env_is_ignored_with_a_warning(local, caplog):
    task = run.options(runtime_env={"env_vars": {"LOCAL_MODE_TEST": "1"}})
    assert fetch(task.remote(os.getenv, "LOCAL_MODE_TEST")) is None
    assert "runtime_env has no effect" in caplog.text


def test_local_mode_cannot_join_a_cluster():
    with pytest.raises(ValueError, match="cannot join 'auto'"):
        tinyray.init("auto", local_mode=True)
