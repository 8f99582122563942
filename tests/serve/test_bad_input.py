import threading

import pytest

import tinyray
from tests.serve.web import Steered
from tinyray import serve


@pytest.mark.parametrize(
    ("mistake", "error", "cause"),
    [
        (lambda: Steered.options(num_replicas=0), ValueError, "num_replicas must be at least 1"),
        (lambda: Steered.options(num_replicas="auto"), TypeError, "num_replicas must be a whole number"),
        (lambda: Steered.options(max_ongoing_requests=True), TypeError, "max_ongoing_requests"),
        (lambda: Steered.options(start_timeout_s=float("nan")), ValueError, "start_timeout_s"),
        (lambda: Steered.options(autoscaling_config={}), ValueError, "'autoscaling_config' is not among"),
        (lambda: Steered.options(ray_actor_options={"name": "x"}), ValueError, "'name' is not among"),
        (lambda: Steered.options(ray_actor_options={"num_cpus": -1}), ValueError, "num_cpus"),
        (lambda: Steered.options(ray_actor_options=[]), TypeError, "must be a dict"),
        (lambda: serve.deployment(3), TypeError, "class or function"),
        (lambda: serve.deployment(tinyray.remote(dict)), TypeError, "place of @tinyray.remote"),
        (lambda: serve.DeploymentHandle("app").add(1), TypeError, r"write handle.remote"),
        (lambda: Steered("a"), TypeError, "cannot be called directly"),
        (lambda: Steered.bind(), TypeError, "'label'"),
        (lambda: Steered.bind(Steered.bind("inner")), TypeError, "do not nest"),
        (lambda: serve.deployment(lambda request: 1).bind(2), TypeError, "takes no arguments"),
        (lambda: serve.run(Steered), TypeError, r"write Steered.bind\(\)"),
        (lambda: serve.run(Steered.bind(threading.Lock())), TypeError, "would not pickle"),
        (lambda: serve.run(Steered.bind("a"), name=""), ValueError, "name must be"),
        (lambda: serve.run(Steered.bind("a"), route_prefix="shop"), ValueError, "route_prefix"),
        (lambda: serve.run(Steered.bind("a"), route_prefix="/shop/"), ValueError, "route_prefix"),
        (lambda: serve.start(http_options={"port": 70000}), ValueError, "port must be from 0 to 65535"),
        (lambda: serve.start(http_options={"prot": 80}), ValueError, "'prot' is not among"),
    ],
)
def test_a_mistake_is_named_before_anything_starts(mistake, error, cause):
    with pytest.raises(error, match=cause):
        mistake()
    assert not tinyray.is_initialized()
