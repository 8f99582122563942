"""How many replicas there are, and where."""

import collections

import pytest

import tinyray
from tests.serve import web
from tests.support import PATIENCE, UserError, free, wait_until
from tinyray import serve
from tinyray.serve._autoscaling import Autoscaler
from tinyray.serve.config import AutoscalingConfig


def counts(loads, start=1, **config):
    """The number of replicas after each second of those loads."""
    autoscaler = Autoscaler(AutoscalingConfig(**web.QUICK_SCALING | {"max_replicas": 10} | config))
    history = [start]
    for now, load in enumerate(loads):
        if load is not None:
            autoscaler.report("router", load, now)
        history.append(autoscaler.decide(history[-1], now))
    return history[1:]


@pytest.mark.parametrize(
    ("loads", "config", "expected"),
    [
        ([1, 2.0000001, 2.5, 50, 0], {}, [1, 2, 3, 10, 1]),
        ([8, 8], {"target_ongoing_requests": 4}, [2, 2]),
        ([5, 5, 1, 5, 5, 5], {"upscale_delay_s": 2}, [1, 1, 1, 1, 1, 5]),
        ([5, 1, 1, 1], {"downscale_delay_s": 2}, [5, 5, 5, 1]),
        ([0, 4, 8], {"look_back_period_s": 10}, [1, 2, 4]),
        ([9, 0, 0], {"look_back_period_s": 1, "aggregation_function": "max"}, [9, 9, 1]),
        ([9, 9, 0, 0], {"upscaling_factor": 0.5, "downscaling_factor": 0.01}, [5, 7, 6, 5]),
        ([3, 0, 0, 0, 0], {"min_replicas": 0, "downscale_to_zero_delay_s": 2}, [3, 1, 1, 1, 0]),
        ([0, 1e-6, 1e-6], {"min_replicas": 0, "upscale_delay_s": 99}, [0, 1, 1]),
        ([3, None, None, None], {}, [3, 3, 3, 1]),  # the router has gone
    ],
)
def test_the_autoscalers_decisions(loads, config, expected):
    assert counts(loads, **config) == expected


def test_auto_stands_for_a_config():
    config = web.Steered.options(
        num_replicas="auto", autoscaling_config={"min_replicas": 2}
    ).autoscaling_config
    assert (config.min_replicas, config.max_replicas, config.target_ongoing_requests) == (2, 100, 2)


@pytest.mark.long
def test_from_zero_up_and_back_through_a_proxy_and_through_a_handle(cluster, board):
    class Holding(web.Steered.func_or_class):
        def hold(self, name):
            board.pause(name)

    port = web.start()
    options = {"max_ongoing_requests": 1, "graceful_shutdown_timeout_s": 0.01}
    scaling = web.QUICK_SCALING | {"min_replicas": 0, "max_replicas": 3}
    handle = serve.run(serve.deployment(Holding, autoscaling_config=scaling, **options).bind("a", board))
    assert web.replicas() == []
    for way, begin in (
        (
            "proxy",
            lambda name: web.in_background(lambda: web.request(port, f"/pause/{name}").raise_for_status()),
        ),
        ("handle", handle.hold.remote),
    ):
        calls = []
        for number in range(3):
            calls.append(begin(f"{way}{number}"))
            board.wait(f"{way}{number}")
        assert len(web.healthy_pids()) == 3
        for number in range(2):
            board.resume(f"{way}{number}")
        # The last replica is scaled away, and outlasts the second since it has a request.
        wait_until(lambda: len(web.replicas()) == 2)
        board.resume(f"{way}2")
        for call in calls:
            call.result()
        wait_until(lambda: web.replicas() == [])
        assert serve.status().applications["default"].status == "RUNNING"


@pytest.mark.long
def test_a_request_does_not_wait_for_replicas_that_fail_to_start(cluster):
    def fail():
        raise UserError("no model")

    port = web.start()
    serve.run(web.Steered.options(autoscaling_config={"min_replicas": 0}).bind("a", on_start=fail))
    response = web.request(port, timeout=PATIENCE)
    assert (response.status_code, "fail to start" in response.text) == (503, True)
    assert "no model" in serve.status().applications["default"].deployments["Steered"].message


@pytest.mark.long
def test_max_replicas_per_node(cluster):
    node = cluster.add_node(resources={"disk": 9})
    web.start()
    needy = web.Steered.options(
        max_replicas_per_node=2, ray_actor_options={"num_cpus": 0, "resources": {"disk": 1}}
    )
    deploying = web.in_background(serve.run, needy.options(num_replicas=3).bind("a"))
    wait_until(lambda: "default" in serve.status().applications and len(web.healthy_pids()) == 2)
    other = cluster.add_node(resources={"disk": 9})
    deploying.result(PATIENCE)
    assert collections.Counter(r.node_id for r in web.replicas()) == {node.node_id: 2, other.node_id: 1}


@pytest.mark.long
def test_each_replica_has_a_placement_group_for_as_long_as_it_lives(cluster):
    @serve.deployment(placement_group_bundles=[{"CPU": 0.5}, {"CPU": 1}])
    def bundles():
        return tinyray.get(
            tinyray.remote(lambda: tinyray.util.get_current_placement_group().bundle_count).remote()
        )

    web.start()
    assert serve.run(bundles.bind()).remote().result(timeout_s=PATIENCE) == 2
    assert free("CPU") == 0.5
    serve.delete("default")
    wait_until(lambda: free("CPU") == 2)
