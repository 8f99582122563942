"""The seam itself. What the Ray engine does is tested by the portable tests, under `make test-ray`."""

import pytest

import tinyray
from tests.support import fetch, run
from tinyray.util.metrics import Counter, Gauge, Histogram


def test_an_unknown_engine_is_named(monkeypatch):
    with pytest.raises(ValueError, match="'dask'"):
        tinyray.init(engine="dask")
    monkeypatch.setenv("TINYRAY_ENGINE", "spark")
    with pytest.raises(ValueError, match="TINYRAY_ENGINE"):
        tinyray.put(1)
    assert not tinyray.is_initialized()


@pytest.mark.parametrize(
    ("preamble", "advice"),
    [("sys.modules['ray'] = None", ".[ray]"), ("tinyray.alias_as_ray()", "without the alias")],
)
def test_the_ray_engine_says_why_it_cannot_start(python, preamble, advice):
    program = python("-c", f"import sys, tinyray; {preamble}; tinyray.put(1)", env={"TINYRAY_ENGINE": "ray"})
    assert program.wait() == 1 and advice in program.stderr


@pytest.mark.portable
def test_a_task_is_on_the_same_cluster_as_its_driver_and_can_record_metrics(session):
    def inside():
        Counter("calls", tag_keys=("kind",)).inc(tags={"kind": "test"})
        Gauge("level").set(2)
        Histogram("sizes", boundaries=[1]).observe(3)
        return tinyray.is_initialized(), tinyray.get_runtime_context().gcs_address

    assert fetch(run.remote(inside)) == (True, tinyray.get_runtime_context().gcs_address)
