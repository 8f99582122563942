import pytest

import tinyray
from tests.interrupts import sweep
from tests.support import free, wait_until
from tinyray._objects import arena
from tinyray.util import state

PLACES = {"driver": sweep.sweep, "task": sweep.in_a_task}
WITHOUT_A_VALUE = (sweep.get_error, sweep.kill)

pytestmark = pytest.mark.timeout(600)


def cases():
    for operation in sweep.OPERATIONS:
        for size in [sweep.SMALL] if operation in WITHOUT_A_VALUE else [sweep.SMALL, sweep.STORED]:
            for place in PLACES:
                for intruder in (sweep.raising_signal, sweep.finalizer):
                    yield operation, size, place, intruder
    for operation in (sweep.remote, sweep.get, sweep.put):
        yield operation, sweep.STORED, "driver", sweep.signal_that_calls_the_api


def as_parameters(operation, size, place, intruder):
    is_quick = operation in (sweep.remote, sweep.get) and (size, place) == (sweep.SMALL, "driver")
    name = f"{operation.__name__}-{size}-{place}-{intruder.__name__}"
    return pytest.param(operation, size, place, intruder, id=name, marks=() if is_quick else pytest.mark.long)


def leftovers():
    return [
        *(row for row in state.list_objects() if row["object_size"] >= sweep.STORED),
        *state.list_actors(filters=[("state", "!=", "DEAD")]),
        *(row for row in state.list_tasks(limit=10**6) if row["state"] not in ("FINISHED", "FAILED")),
        *(row["store"] for row in state.list_nodes() if row["store"]["used_bytes"]),
    ]


@pytest.mark.parametrize(
    ("operation", "size", "place", "intruder"), [as_parameters(*case) for case in cases()]
)
def test_no_point_of_an_operation_is_unsafe(cluster, operation, size, place, intruder):
    assert PLACES[place](operation, size, intruder) > 10
    try:
        wait_until(lambda: free("CPU") == 2 and not leftovers())
    except AssertionError:
        pytest.fail(f"{free('CPU')} CPUs are free, and these are left: {leftovers()}")


@pytest.mark.long
@pytest.mark.parametrize("place", PLACES)
def test_a_copier_that_outlives_its_put_damages_nothing(cluster, place):
    assert PLACES[place](sweep.put_with_a_slow_copier, sweep.HUGE, sweep.raising_signal) > 10


@pytest.mark.long
def test_the_sweep_finds_a_copier_that_does_not_hold_its_pin(monkeypatch):
    write = arena.write
    monkeypatch.setattr(arena, "write", lambda window, *rest: write(window.mapping.window(), *rest))
    with tinyray.init(num_cpus=1), pytest.raises(AssertionError, match="a later object is corrupt"):
        sweep.sweep(sweep.put_with_a_slow_copier, sweep.HUGE, sweep.raising_signal)


@pytest.mark.parametrize("intruder", [sweep.signal_that_opens_a_nursery, sweep.raising_signal])
def test_no_point_of_a_request_to_the_head_is_unsafe(cluster, intruder):
    assert sweep.sweep(sweep.ask_the_head, sweep.SMALL, intruder) > 10
