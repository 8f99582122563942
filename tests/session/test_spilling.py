import contextlib
import os
import resource
from pathlib import Path

import numpy as np
import pytest

import tinyray
from tests.support import LARGE, fetch, run, wait_until
from tinyray.cluster_utils import Cluster
from tinyray.exceptions import OutOfDiskError


def bytes_on_disk(folder):
    for fd in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(fd).startswith(str(folder)):
                return fd.stat().st_blocks * 512
    raise AssertionError("there is no spill file")


def test_what_does_not_fit_goes_to_disk_and_is_freed_there(tmp_path):
    with Cluster() as cluster:
        for name in ("near", "far"):
            small = {"object_store_memory": 2 * LARGE, "object_spilling_directory": tmp_path / name}
            cluster.add_node(resources={name: 1}, **small)
        tinyray.init(address=cluster.address)
        refs = [tinyray.put(np.full(LARGE, number, np.uint8)) for number in range(8)]
        refs.append(run.options(resources={"near": 1}).remote(np.full, 5 * LARGE, 8, np.uint8))
        assert [(array.min(), array.max()) for array in fetch(refs)] == [(n, n) for n in range(9)]
        last_items = run.options(resources={"far": 1}).remote(lambda *arrays: [a[-1] for a in arrays], *refs)
        assert fetch(last_items) == list(range(9))
        assert bytes_on_disk(tmp_path / "near") >= 11 * LARGE
        assert not any((tmp_path / "near").iterdir())
        kept = fetch(refs[7])
        refs.clear()
        wait_until(lambda: bytes_on_disk(tmp_path / "near") < 2 * LARGE)
        wait_until(lambda: bytes_on_disk(tmp_path / "far") < LARGE)
    assert (kept == 7).all()


def test_a_full_disk_fails_only_the_call_that_needs_room(driver, tmp_path):
    def program():
        tinyray.init(num_cpus=1, object_store_memory=2 * LARGE, object_spilling_directory=tmp_path)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4 * LARGE, 4 * LARGE))
        refs = [tinyray.put(bytes([number]) * LARGE) for number in range(4)]
        try:
            tinyray.put(bytes(LARGE))
        except OutOfDiskError as error:
            refs.pop()
            refs.append(run.remote(lambda: bytes([3]) * LARGE))
            return str(error), [value[-1] for value in fetch(refs)]

    message, values = driver(program).result()
    assert str(tmp_path) in message and "is full too" in message
    assert values == [0, 1, 2, 3]


def test_a_directory_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="object_spilling_directory cannot be"):
        tinyray.init(object_spilling_directory=tmp_path / "file" / "spill")
