"""The store here holds three blocks and does not spill, so a block that is not freed soon shows."""

import gc
import os
import signal

import numpy as np
import pytest

import tinyray
from tests.support import LARGE, Puppet, echo, error_of, fetch, run, wait_ended
from tinyray.exceptions import ObjectStoreFullError


@pytest.fixture(autouse=True)
def small_store():
    with tinyray.init(num_cpus=2, object_store_memory=LARGE * 7 // 2, object_spilling_directory=False):
        yield


def test_a_store_full_of_live_objects_raises_and_loses_nothing():
    refs = [tinyray.put(bytes([n]) * LARGE) for n in range(3)]
    with pytest.raises(ObjectStoreFullError, match="object_store_memory"):
        tinyray.put(bytes(LARGE))
    assert fetch(refs) == [bytes([n]) * LARGE for n in range(3)]
    refs.pop()
    assert fetch(tinyray.put(bytes(LARGE))) == bytes(LARGE)


def test_a_value_larger_than_the_store_fails_only_its_own_call():
    with pytest.raises(ObjectStoreFullError):
        tinyray.put(bytes(4 * LARGE))
    assert isinstance(error_of(run.remote(bytes, 4 * LARGE)), ObjectStoreFullError)
    assert fetch(run.remote(bytes, LARGE)) == bytes(LARGE)


def test_dropped_puts_arguments_and_results_make_room():
    for number in range(30):
        assert fetch(tinyray.put(np.full(LARGE, number, np.uint8)))[-1] == number
        assert fetch(echo.remote(np.full(LARGE, number, np.uint8)))[-1] == number


def test_freed_blocks_join_to_hold_a_larger_value():
    refs = [tinyray.put(bytes(LARGE)) for _ in range(3)]
    refs.clear()
    assert len(fetch(tinyray.put(bytes(3 * LARGE)))) == 3 * LARGE


def test_a_put_that_does_not_fit_collects_refs_in_cycles():
    gc.disable()
    try:
        for _ in range(8):
            cycle = [tinyray.put(bytes(LARGE))]
            cycle.append(cycle)
    finally:
        gc.enable()
    assert fetch(cycle[0]) == bytes(LARGE)


def test_a_view_keeps_its_block_until_it_goes():
    view = fetch(tinyray.put(np.full(2 * LARGE, 7, np.uint8)))[1:]
    with pytest.raises(ObjectStoreFullError):
        tinyray.put(bytes(2 * LARGE))
    assert (view == 7).all()
    del view
    tinyray.put(bytes(2 * LARGE))


@pytest.mark.parametrize("role", ["holds a view", "holds a ref", "owns it"])
def test_a_block_is_freed_when_its_last_holder_dies(role):
    holder = Puppet.remote()
    if role == "holds a view":
        fetch(holder.keep.remote(np.zeros(2 * LARGE, np.uint8)))
    elif role == "holds a ref":
        fetch(holder.keep.remote([tinyray.put(bytes(2 * LARGE))]))
    else:
        fetch(holder.keep_result.remote(lambda: tinyray.put(bytes(2 * LARGE))))
    pid = fetch(holder.pid.remote())
    os.kill(pid, signal.SIGKILL)
    wait_ended(pid)
    assert len(fetch(tinyray.put(bytes(2 * LARGE)))) == 2 * LARGE
