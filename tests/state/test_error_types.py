import time

import pytest

import tinyray
from tests.support import NEVER, run
from tinyray.exceptions import RayError
from tinyray.util import placement_group, remove_placement_group, state
from tinyray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

pytestmark = pytest.mark.usefixtures("cluster")


@tinyray.remote(num_cpus=1)
class Actor:
    def ping(self): ...


def error_type(ref):
    with pytest.raises(RayError):
        tinyray.get(ref)
    return state.get_task(ref).error_type


def test_a_timeout_is_no_system_error():
    assert error_type(run.options(timeout=0.1).remote(time.sleep, NEVER)) == "TASK_TIMED_OUT"


def test_a_removed_group_is_no_system_error():
    group = placement_group([{"CPU": 1000}])
    strategy = PlacementGroupSchedulingStrategy(group)
    task = run.options(scheduling_strategy=strategy).remote(int)
    actor = Actor.options(scheduling_strategy=strategy).remote()
    call = actor.ping.remote()
    remove_placement_group(group)
    assert error_type(task) == "TASK_PLACEMENT_GROUP_REMOVED"
    assert error_type(call) == "ACTOR_PLACEMENT_GROUP_REMOVED"


def test_an_error_that_mentions_a_cancel_is_no_cancel():
    def fail():
        raise ValueError("expected a TaskCancelledError")

    assert error_type(run.remote(fail)) == "TASK_EXECUTION_EXCEPTION"


def test_a_task_that_gets_a_cancelled_ref_counts_as_cancelled():
    def get_cancelled():
        tinyray.cancel(ref := run.options(resources={"missing": 1}).remote(int))
        tinyray.get(ref)

    assert error_type(run.remote(get_cancelled)) == "TASK_CANCELLED"
