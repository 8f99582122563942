"""Tests that use Dask. `test_dask.py` runs them in a network namespace that has only loopback."""

import gc
import io
import socket

import pytest

assert [name for _, name in socket.if_nameindex()] == ["lo"], "run test_dask.py instead"

import dask  # noqa: E402
import dask.array as da  # noqa: E402
import dask.bag as db  # noqa: E402
import dask.dataframe as dd  # noqa: E402
import numpy as np  # noqa: E402
import pandas as pd  # noqa: E402
from dask.callbacks import Callback  # noqa: E402
from dask.diagnostics import ProgressBar  # noqa: E402

import tinyray  # noqa: E402
from tests.support import UserError, fetch, run, wait_until  # noqa: E402
from tinyray.util import _dask_graph  # noqa: E402
from tinyray.util.dask import disable_dask_on_ray, enable_dask_on_ray, ray_dask_get  # noqa: E402
from tinyray.util.state import list_tasks  # noqa: E402


@pytest.fixture(autouse=True)
def on_tinyray(tinyray_shared):
    with enable_dask_on_ray():
        yield


@dask.delayed
def task_id(*_):
    return tinyray.get_runtime_context().get_task_id()


def test_arrays():
    plain = np.random.default_rng(0).random((300, 200))
    array = da.from_array(plain, chunks=(100, 70))
    product, mean = dask.compute(array @ array.T, array.rechunk((30, 200)).mean(axis=0))
    assert np.allclose(product, plain @ plain.T) and np.allclose(mean, plain.mean(axis=0))
    assert product.flags.writeable


def test_data_frames():
    plain = pd.DataFrame({"key": np.arange(3000) % 17, "value": np.arange(3000.0)[::-1]})
    frame = dd.from_pandas(plain, npartitions=4)
    sums = frame.groupby("key").value.sum(split_out=2).compute().sort_index()
    pd.testing.assert_series_equal(sums, plain.groupby("key").value.sum())
    ordered = frame.set_index("value").compute()
    pd.testing.assert_frame_equal(ordered, plain.set_index("value").sort_index())
    ordered.iloc[0, 0] = -1
    assert len(frame.merge(frame, on="value")) == len(plain)


def test_delayed_bags_and_plain_graphs():
    assert task_id().compute()
    groups = db.range(20, npartitions=3).groupby(lambda n: n % 2).map(lambda pair: (pair[0], sum(pair[1])))
    assert sorted(groups.compute()) == [(0, 90), (1, 100)]
    graph = {"a": 1, "b": "a", "c": (sum, ["a", "b"]), "d": (tuple, ["c", "c"])}
    assert ray_dask_get(graph, [["c", "a"], "d"]) == ((2, 1), (2, 2))
    assert ray_dask_get(graph, "b") == 1 and ray_dask_get(graph, []) == ()
    with pytest.raises(KeyError, match="nowhere"):
        ray_dask_get(graph, "nowhere")
    with pytest.raises(RuntimeError, match="Cycle"):
        ray_dask_get({"a": (abs, "b"), "b": (abs, "a")}, "a")
    with disable_dask_on_ray():
        assert task_id().compute() is None


def test_refs_are_inputs_and_persisted_results():
    assert dask.delayed(sum)([tinyray.put(1), 2], start=tinyray.put(3)).compute() == 6
    kept = da.arange(100, chunks=30).persist(ray_persist=True)
    assert {type(value) for value in kept.dask.values()} == {tinyray.ObjectRef}
    assert (kept + 1).sum().compute() == 5050
    assert da.arange(100, chunks=30).persist().sum().compute() == 4950


def test_options_come_from_the_call_and_from_annotations():
    def cpus():
        return tinyray.get_runtime_context().get_assigned_resources()["CPU"]

    with dask.annotate(ray_remote_args={"num_cpus": 2}):
        large = dask.delayed(cpus)()
    assert dask.compute(large, dask.delayed(cpus)(), ray_remote_args={"num_cpus": 0.5}) == (2, 0.5)


def test_an_error_keeps_its_class_and_ends_the_other_tasks(board):
    def fail():
        board.wait("stuck")
        raise UserError("boom")

    with pytest.raises(UserError, match="boom"):
        dask.compute(dask.delayed(board.hang)("stuck"), dask.delayed(fail)())
    wait_until(lambda: tinyray.available_resources().get("CPU") == 2)


def test_failures_beside_the_one_that_is_raised_are_not_shown(caplog):
    def await_the_others(*_):  # in the driver, before each task is submitted
        if len(started) == 2:
            wait_until(lambda: len(list_tasks(filters=[("state", "=", "FAILED")])) == 2)
        started.append(None)

    started = []
    with pytest.raises(ZeroDivisionError), Callback(pretask=await_the_others):
        dask.compute(*[dask.delayed(divmod)(number, 0) for number in range(3)])
    gc.collect()
    tinyray.shutdown()
    assert "nobody fetched" not in caplog.text


def test_inputs_are_loaded_only_as_they_are_needed(board):
    def step(name, *_):
        board.post("steps", name)

    uses = [dask.delayed(step)("use", dask.delayed(step)("load", number)) for number in range(40)]
    dask.compute(uses, optimize_graph=False)
    steps = board.read("steps")
    assert max(steps[:end].count("load") - steps[:end].count("use") for end in range(81)) <= 6


def test_a_task_can_compute_a_graph():
    def total():
        return dask.delayed(sum)([dask.delayed(abs)(-1), 2]).compute(scheduler=ray_dask_get)

    assert fetch(run.options(num_cpus=2).remote(total)) == 3


def test_dasks_progress_bar():
    with ProgressBar(out=(shown := io.StringIO())):
        task_id(task_id()).compute()
    assert "100% Completed" in shown.getvalue()


def test_a_disk_shuffle_is_refused_on_several_hosts(monkeypatch):
    frame = dd.from_pandas(pd.DataFrame({"key": range(100)}), npartitions=4).shuffle(
        "key", shuffle_method="disk"
    )
    assert sorted(frame.compute().key) == list(range(100))
    monkeypatch.setattr(
        _dask_graph, "nodes", lambda: [{"Alive": True, "NodeManagerAddress": a} for a in "ab"]
    )
    with pytest.raises(ValueError, match="enable_dask_on_ray"):
        frame.compute()


def test_the_alias(python):
    source = """
import tinyray
tinyray.alias_as_ray()
import dask, ray
from ray.util.dask import enable_dask_on_ray, ray_dask_get
ray.init(num_cpus=1)
enable_dask_on_ray()
assert dask.config.get("scheduler") is ray_dask_get is ray.util.dask.ray_dask_get
assert dask.delayed(lambda: ray.get_runtime_context().get_task_id())().compute()
"""
    python("-c", source).succeed()


def test_the_manual(python):
    from tests.test_docs import code_on

    python("-c", code_on("docs/dask.md")).succeed()
