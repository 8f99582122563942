import concurrent.futures
import os
import threading

import joblib
import pytest

from tests.support import PATIENCE, fetch, run, wait_ended
from tinyray import put
from tinyray.util.executor import Executor
from tinyray.util.joblib import register_ray

pytestmark = pytest.mark.usefixtures("session")


@pytest.mark.portable
def test_results_and_errors_arrive_in_futures():
    with Executor() as executor:
        assert list(executor.map(pow, range(4), [2] * 4)) == [0, 1, 4, 9]
        failed = executor.submit(int, "x", base=10)
        unsent = executor.submit(id, threading.Lock())
    assert isinstance(failed.exception(0), ValueError)
    assert isinstance(unsent.exception(0), TypeError)
    with pytest.raises(RuntimeError, match="shutdown"):
        executor.submit(int)


@pytest.mark.processes
@pytest.mark.portable
def test_cancel_ends_a_running_call_and_frees_its_place(board):
    with Executor(max_workers=1) as executor:
        stuck = executor.submit(board.hang, "stuck")
        never, after = executor.submit(board.post, "never"), executor.submit(board.post, "after")
        pid = board.wait("stuck")
        assert not concurrent.futures.wait([after], timeout=0.2).done
        assert never.cancel() and stuck.cancel()
        wait_ended(pid)
        assert not concurrent.futures.wait([stuck, never, after], timeout=PATIENCE).not_done
    assert (board.count("stuck"), board.count("never"), board.count("after")) == (1, 0, 1)


@pytest.mark.portable
@pytest.mark.unsimulated
def test_a_task_that_waits_on_a_future_lends_its_cpu():
    assert fetch(run.options(num_cpus=2).remote(lambda: Executor().submit(abs, -3).result())) == 3


@pytest.mark.processes
@pytest.mark.portable
def test_joblib_runs_in_workers_and_stops_at_an_error(board):
    register_ray()
    with joblib.parallel_config(backend="ray", n_jobs=-1):
        assert joblib.effective_n_jobs(None) == 2
        assert joblib.Parallel()(joblib.delayed(abs)(-n) for n in range(50)) == list(range(50))
        assert os.getpid() not in joblib.Parallel()(joblib.delayed(os.getpid)() for _ in range(4))
        calls = [joblib.delayed(board.hang)("stuck"), joblib.delayed(lambda: board.wait("stuck") / 0)()]
        with pytest.raises(ZeroDivisionError):
            joblib.Parallel()(calls)
    wait_ended(board.wait("stuck"))


@pytest.mark.portable
def test_arguments_are_captured_and_refs_arrive_as_their_values(board):
    with Executor(1) as executor:
        executor.submit(board.pause, "busy")
        batch = [1]
        future = executor.submit(lambda *args, **kwargs: (args, kwargs), put(2), batch, key=put(3))
        nested = executor.submit(fetch, [put(4)])
        batch.append("late")
        board.resume("busy")
    assert (future.result(), nested.result()) == (((2, [1]), {"key": 3}), [4])


def test_a_task_may_wait_on_its_futures_in_any_way():
    def gather():
        executor = Executor(1)
        futures = [executor.submit(abs, -n) for n in range(3)]
        return sum(future.result() for future in concurrent.futures.as_completed(futures, PATIENCE))

    assert fetch(run.options(num_cpus=2).remote(gather)) == 3


@pytest.mark.processes
@pytest.mark.portable
def test_processes_of_its_own_are_replaced(board):
    with Executor(1, max_tasks_per_child=2) as executor:
        pids = [executor.submit(os.getpid).result() for _ in range(3)]
        stuck = executor.submit(board.hang, "stuck")
        board.wait("stuck")
        assert stuck.cancel()
        pids.append(executor.submit(os.getpid).result(PATIENCE))
    assert [pids.index(pid) for pid in pids] == [0, 0, 2, 3]
    wait_ended(*pids)
