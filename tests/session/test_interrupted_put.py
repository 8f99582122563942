import threading
import time

import numpy as np
import pytest

import tinyray
from tests.support import fetch

MB = 1 << 20


@tinyray.remote
def store_ones():
    ones = np.ones(400 * MB, np.uint8)
    yield
    tinyray.put(ones)


@tinyray.remote
def copiers():
    return [thread.name for thread in threading.enumerate() if thread.name == "tinyray-copy"]


@pytest.mark.long
def test_a_task_that_is_cancelled_while_it_stores_an_array_damages_no_other_object():
    twos = np.full(30 * MB, 2, np.uint8)
    with tinyray.init(num_cpus=1, object_store_memory=450 * MB, object_spilling_directory=False):
        task = store_ones.remote()
        next(task)
        time.sleep(0.03)  # Into the copy, most times. The sweep of interrupts hits it every time.
        tinyray.cancel(task)
        tinyray.wait([task.completed()])
        refs = [tinyray.put(twos) for _ in range(10)]
        while fetch(copiers.remote()):
            pass
        assert all((fetch(ref) == 2).all() for ref in refs)
