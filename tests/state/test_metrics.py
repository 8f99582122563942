import math
import os

import pytest

import tinyray
from tests.state.looking import run_once, scrape
from tests.support import LARGE, Puppet, echo, fetch, is_reaped, wait_until
from tinyray.util.metrics import Counter, Gauge, Histogram


def test_users_metrics_add_up_over_processes_and_outlive_them(cluster, dashboard):
    requests = Counter("requests", "Served.", ("route",)).set_default_tags({"route": "/"})
    latency = Histogram("latency_seconds", boundaries=[0.1, 1])
    odd = 'a "b"\n\\ \udcff'
    duplicates = cluster.faults.duplicate("AddMetrics")

    def serve(seconds):
        for _ in range(100):
            requests.inc()
        requests.inc(0.5, {"route": odd})
        latency.observe(seconds)
        return os.getpid()

    pids = fetch([run_once.remote(serve, seconds) for seconds in (0.1, 0.5, 7)])
    wait_until(lambda: all(map(is_reaped, pids)))
    depth = Gauge("depth")
    for value in (9, 4, None):
        depth.set(value)
    wait_until(lambda: scrape(dashboard).get(("depth",)) == 4)
    values = scrape(dashboard)
    assert values["requests_total", "/"] == 300
    assert values["requests_total", odd.replace("\udcff", "\\udcff")] == 1.5
    assert [values["latency_seconds_bucket", bound] for bound in ("0.1", "1.0", "+Inf")] == [1, 2, 3]
    assert (values["latency_seconds_count",], values["latency_seconds_sum",]) == (3, pytest.approx(7.6))
    assert duplicates.hits


def test_a_histogram_takes_many_values_at_once(dashboard):
    Histogram("sizes", boundaries=[1, 10]).observe_many([0.5, 1, 20, 30.0, 2])
    wait_until(lambda: scrape(dashboard).get(("sizes_count",)) == 5)
    values = scrape(dashboard)
    assert [values["sizes_bucket", bound] for bound in ("1.0", "10.0")] == [2, 3]
    assert values["sizes_sum",] == 53.5


def test_a_name_with_two_meanings_does_not_spoil_the_scrape(dashboard):
    Counter("jobs_total", "One text.").inc()
    Counter("jobs", "Another.").inc()
    Gauge("jobs_total").set(7)
    wait_until(lambda: scrape(dashboard)["tinyray_conflicting_series",] == 1)
    assert scrape(dashboard)["jobs_total",] == 2


def test_the_clusters_own(dashboard):
    node = tinyray.get_runtime_context().get_node_id()
    actor, _stored = Puppet.options(num_cpus=2).remote(), tinyray.put(bytes(LARGE))
    fetch(actor.pid.remote())
    _waiting = [echo.remote() for _ in range(5)]
    wait_until(lambda: scrape(dashboard)["tinyray_waiting", node] == 5)
    values = scrape(dashboard)
    assert values["tinyray_actors", "ALIVE"] == values["tinyray_nodes", "ALIVE"] == 1
    assert values["tinyray_tasks", "PENDING_NODE_ASSIGNMENT"] == 5
    assert values["tinyray_resources_total", node, "CPU"] == 2
    assert values["tinyray_resources_available", node, "CPU"] == 0
    assert values["tinyray_store_used_bytes", node] >= LARGE


@pytest.mark.parametrize(
    ("misuse", "error", "words"),
    [
        (lambda: Counter("no spaces"), ValueError, "name"),
        (lambda: Counter("tinyray_workers"), ValueError, "tinyray_"),
        (lambda: Counter("c", tag_keys="route"), TypeError, "tuple"),
        (lambda: Counter("c", tag_keys=("le",)), ValueError, "tag key"),
        (lambda: Counter("c").inc(-1), ValueError, "above 0"),
        (lambda: Counter("c").inc(math.nan), ValueError, "finite"),
        (lambda: Counter("c").inc(tags={"a": "b"}), ValueError, "not among"),
        (lambda: Gauge("g", tag_keys=("a",)).set(1), ValueError, "missing a value for tag a"),
        (lambda: Gauge("g", tag_keys=("a",)).set(1, {"a": 1}), TypeError, "string"),
        (lambda: Gauge("g").set("1"), TypeError, "number"),
        (lambda: Histogram("h"), ValueError, "boundaries"),
        (lambda: Histogram("h", boundaries=[2, 1]), ValueError, "rising"),
    ],
)
def test_bad_input(misuse, error, words):
    with pytest.raises(error, match=words):
        misuse()
