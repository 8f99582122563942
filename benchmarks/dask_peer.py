"""Times an array and a data frame workload on tinyray and on Dask's distributed scheduler, in turns.

Each has two single-threaded workers, its own default shuffle, and one untimed run first.
"""

import argparse
import contextlib
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any

from benchmarks import isolation
from benchmarks.measure import CPUS


def array(scale: float) -> Any:
    """Adds a matrix to its transpose, and takes the deviation of each column."""
    import dask.array as da

    side = int(8000 * scale**0.5)
    matrix = da.random.default_rng(0).random((side, side), chunks=side // 8)
    return (matrix + matrix.T).std(axis=0).compute()


def _part(seed: int, rows: int) -> Any:
    import numpy as np
    import pandas as pd

    random = np.random.default_rng(seed)
    return pd.DataFrame({"key": random.integers(0, 10_000, rows), "value": random.random(rows)})


def data_frame(scale: float) -> Any:
    """Takes the median of each group, which needs a shuffle of every row."""
    import dask.dataframe as dd

    frame = dd.from_map(_part, range(16), rows=int(500_000 * scale), meta=_part(0, 0))
    return frame.groupby("key").value.median().compute().sort_index().to_numpy()


@contextlib.contextmanager
def _tinyray() -> Iterator[None]:
    import tinyray
    from tinyray.util.dask import enable_dask_on_ray

    with tinyray.init("local", num_cpus=CPUS), enable_dask_on_ray():
        yield


@contextlib.contextmanager
def _distributed() -> Iterator[None]:
    from distributed import Client, LocalCluster

    options = {"n_workers": CPUS, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster):
        yield


WORKLOADS = {"array": array, "data frame": data_frame}
SCHEDULERS = {"tinyray": _tinyray, "distributed": _distributed}


def _seconds(workload: Callable[[float], Any], scale: float, expected: Any) -> float:
    import numpy as np

    workload(scale)
    started = time.perf_counter()
    result = workload(scale)
    seconds = time.perf_counter() - started
    np.testing.assert_allclose(result, expected)
    return seconds


def main() -> str | None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.dask_peer", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="1 is a matrix of 512 MB, and 8 million rows")
    options = parser.parse_args()
    if options.rounds < 1 or options.scale < 0.001:
        parser.error("--rounds must be at least 1, and --scale at least 0.001")
    if find_spec("distributed") is None:
        return "This needs Dask's distributed scheduler: pip install -e '.[test]' distributed"
    if problem := isolation.leave_network():
        return f"Dask runs only in a network namespace of its own, and none can be made: {problem}"
    import dask

    with dask.config.set({"scheduler": "sync", "dataframe.shuffle.method": "tasks"}):
        expected = {name: workload(options.scale) for name, workload in WORKLOADS.items()}
    samples: dict[tuple[str, str], list[float]] = {}
    for _ in range(options.rounds):
        for scheduler, running in SCHEDULERS.items():
            with running():
                for name, workload in WORKLOADS.items():
                    seconds = _seconds(workload, options.scale, expected[name])
                    samples.setdefault((name, scheduler), []).append(seconds)
    print(f"Medians of {options.rounds} rounds, with {CPUS} workers and Dask {dask.__version__}.\n")
    print("| workload | tinyray | distributed | times as fast |\n| --- | --- | --- | --- |")
    for name in WORKLOADS:
        ours, theirs = (statistics.median(samples[name, scheduler]) for scheduler in SCHEDULERS)
        print(f"| {name} | {ours:.2f} s | {theirs:.2f} s | {theirs / ours:.1f} |")
    return None


if __name__ == "__main__":
    sys.exit(main())
