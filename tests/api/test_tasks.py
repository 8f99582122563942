import os

import pytest

import tinyray
from tests.support import echo, error_of, fetch, run
from tinyray.exceptions import RayTaskError

pytestmark = pytest.mark.portable


def test_a_task_takes_every_kind_of_argument(session):
    @tinyray.remote
    def gather(first, /, second=2, *rest, named, **others):
        return first, second, rest, named, others

    assert fetch(gather.remote(1, named=3)) == (1, 2, (), 3, {})
    assert fetch(gather.remote(1, 5, 6, named=3, other=4)) == (1, 5, (6,), 3, {"other": 4})


def test_remote_returns_a_ref_before_the_task_ends(session, board):
    ref = run.remote(board.pause, "task")
    assert isinstance(ref, tinyray.ObjectRef)
    board.wait("task")
    board.resume("task")
    assert fetch(ref) is None


def test_a_thousand_tasks_each_run_once_and_return_their_own_value(session, board):
    @tinyray.remote
    def square(number):
        board.post("ran", number)
        return number * number

    assert fetch([square.remote(n) for n in range(1000)]) == [n * n for n in range(1000)]
    assert sorted(board.read("ran")) == list(range(1000))


def test_refs_given_as_arguments_arrive_as_values(session):
    @tinyray.remote
    def subtract(left, right):
        return left - right

    assert fetch(subtract.remote(tinyray.put(5), right=echo.remote(3))) == 2
    same = echo.remote(4)
    assert fetch(subtract.remote(same, same)) == 0


def test_refs_inside_arguments_stay_refs(session):
    ref = tinyray.put("value")
    assert fetch(echo.remote({"key": [ref]})) == {"key": [ref]}


def test_a_long_chain_waits_for_its_first_link(session, board):
    @tinyray.remote
    def increment(number):
        return (number or 0) + 1

    ref = run.remote(board.pause, "first")
    for _ in range(1200):  # Deeper than Python's recursion limit.
        ref = increment.remote(ref)
    board.resume("first")
    assert fetch(ref) == 1200


def test_arguments_are_copied_at_the_call(session, board):
    items = [1]
    ref = run.remote(lambda _, items: items, run.remote(board.pause, "gate"), items)
    items.append(2)
    board.resume("gate")
    assert fetch(ref) == [1]


def test_a_returned_ref_stays_a_ref(session):
    inner = fetch(run.remote(lambda: echo.remote(7)))
    assert isinstance(inner, tinyray.ObjectRef)
    assert fetch(inner) == 7


def test_num_returns_splits_the_result(session):
    assert fetch(echo.options(num_returns=3).remote((1, 2, 3))) == [1, 2, 3]


def test_num_returns_zero_gives_no_ref_and_still_runs(session, board):
    assert run.options(num_returns=0).remote(board.post, "ran", "yes") is None
    assert board.wait("ran") == "yes"


def test_the_wrong_number_of_results_fails_every_ref(session):
    for ref in echo.options(num_returns=2).remote((1, 2, 3)):
        assert isinstance(error_of(ref), RayTaskError)
        assert isinstance(error_of(ref), ValueError)


def test_options_override_the_decorator_for_that_call_only(session):
    @tinyray.remote(num_returns=2)
    def pair():
        return 1, 2

    assert fetch(pair.options(num_returns=1).remote()) == (1, 2)
    assert fetch(pair.options(num_cpus=0).remote()) == [1, 2]
    assert fetch(pair.remote()) == [1, 2]


def test_none_means_an_options_default(session):
    assert fetch(echo.options(num_cpus=None, num_gpus=None, resources=None, name=None).remote(1)) == 1


def test_functions_with_the_same_name_and_code_keep_their_own_closures(session):
    def constant(value):
        return tinyray.remote(lambda: value)

    assert [fetch(constant(n).remote()) for n in range(20)] == list(range(20))


@pytest.mark.processes
def test_workers_are_other_processes_and_are_reused(session):
    pids = [fetch(run.remote(os.getpid)) for _ in range(20)]
    assert os.getpid() not in pids
    assert len(set(pids)) < 10


@pytest.mark.processes
@pytest.mark.parametrize("max_calls", [1, 3])
def test_max_calls_retires_a_worker_without_costing_a_retry(session, max_calls):
    @tinyray.remote(max_calls=max_calls, max_retries=0)
    def pid():
        return os.getpid()

    pids = fetch([pid.remote() for _ in range(7)])
    assert max(map(pids.count, pids)) <= max_calls
