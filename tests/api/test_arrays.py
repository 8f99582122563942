import gc

import numpy as np
import pytest

import tinyray
from tests.support import LARGE, Puppet, echo, fetch, run

pytestmark = pytest.mark.portable


@pytest.mark.parametrize("size", [3, LARGE])
def test_arrays_are_read_only_from_get_and_in_arguments(session, size):
    array = np.arange(size)
    for copy in fetch([tinyray.put(array), echo.remote(array)]):
        assert np.array_equal(copy, array)
        assert not copy.flags.writeable
    for argument in (array, tinyray.put(array)):
        assert fetch(run.remote(lambda array: array.flags.writeable, argument)) is False
    assert array.flags.writeable


def test_large_arrays_are_not_copied_by_get(session):
    for ref in (tinyray.put({"nested": np.ones(LARGE)}), run.remote(lambda: {"nested": np.ones(LARGE)})):
        assert np.shares_memory(fetch(ref)["nested"], fetch(ref)["nested"])


def test_an_array_is_stored_as_it_was_at_the_put(session):
    for size in (3, LARGE):
        array = np.zeros(size)
        ref = tinyray.put(array)
        array[:] = 1
        assert not fetch(ref).any()


def test_an_array_that_is_copied_in_steps_arrives_whole(session):
    array = np.arange(3_000_001)
    assert np.array_equal(fetch(tinyray.put(array)), array)


def test_every_layout_survives(session):
    grid = np.arange(LARGE).reshape(1024, -1)
    arrays = [grid, grid.T, grid[::2, ::3], np.empty(0), np.array(5), np.array([{}, None])]
    for copy, array in zip(fetch(echo.remote(arrays)), arrays, strict=True):
        assert copy.dtype == array.dtype
        assert np.array_equal(copy, array)


def test_a_slice_outlives_its_array_and_its_ref(session):
    part = fetch(tinyray.put(np.full(LARGE, 7, np.uint8)))[10:]
    gc.collect()
    for _ in range(30):
        fetch(echo.remote(tinyray.put(np.zeros(LARGE, np.uint8))))
    assert (part == 7).all()


def test_an_array_that_an_actor_keeps_outlives_the_call(session):
    actor = Puppet.remote()
    fetch(actor.keep.remote(np.full(LARGE, 7, np.uint8)))
    for _ in range(30):
        fetch(echo.remote(tinyray.put(np.zeros(LARGE, np.uint8))))
    assert (fetch(actor.kept.remote())[0] == 7).all()
