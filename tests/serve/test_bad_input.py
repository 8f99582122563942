import threading

import pytest

import tinyray
from tests.serve.web import Steered
from tinyray import serve
from tinyray.serve.exceptions import RayServeException


@pytest.mark.parametrize(
    ("mistake", "error", "cause"),
    [
        (lambda: Steered.options(num_replicas=0), ValueError, "num_replicas must be at least 1"),
        (lambda: Steered.options(num_replicas="many"), TypeError, "num_replicas must be a whole number"),
        (lambda: Steered.options(max_ongoing_requests=True), TypeError, "max_ongoing_requests"),
        (lambda: Steered.options(start_timeout_s=float("nan")), ValueError, "start_timeout_s"),
        (lambda: Steered.options(replicas=2), ValueError, "'replicas' is not among"),
        (lambda: Steered.options(autoscaling_config={"min_replicas": 2}), ValueError, "max_replicas must be"),
        (lambda: Steered.options(autoscaling_config={"most": 2}), ValueError, "'most' is not among"),
        (lambda: Steered.options(autoscaling_config=3), TypeError, "autoscaling_config must be a dict"),
        (
            lambda: Steered.options(autoscaling_config={}, num_replicas=2),
            ValueError,
            "leave num_replicas out",
        ),
        (lambda: Steered.options(autoscaling_config={"policy": {"a": 1}}), ValueError, "policy is not supp"),
        (lambda: Steered.options(request_router_config={"a": 1}), ValueError, "request_router_config is not"),
        (lambda: serve.start(grpc_options={"port": 9000}), ValueError, "grpc_options is not supported"),
        (lambda: serve.start("Everywhere"), ValueError, "proxy_location must be one of"),
        (lambda: Steered.options(logging_config={"log_level": "LOUD"}), ValueError, "log_level must be"),
        (lambda: Steered.options(max_replicas_per_node=0), ValueError, "max_replicas_per_node"),
        (lambda: Steered.options(placement_group_bundles=[]), TypeError, "placement_group_bundles"),
        (
            lambda: serve.run(Steered.options(user_config=1).bind("a")),
            ValueError,
            "needs a method reconfigure",
        ),
        (lambda: serve.batch(lambda items: items), TypeError, "async def"),
        (lambda: serve.batch(max_batch_size=0), ValueError, "max_batch_size"),
        (lambda: serve.multiplexed(lambda model_id: 1), TypeError, "async def"),
        (lambda: serve.ingress(print)(Steered), TypeError, "above @serve.ingress"),
        (lambda: serve.ingress(dict), TypeError, "takes an ASGI app"),
        (
            lambda: serve.DeploymentHandle("app").options(streaming=True),
            ValueError,
            "'streaming' is not among",
        ),
        (lambda: serve.get_deployment_handle("Steered"), RayServeException, "needs an app_name"),
        (serve.get_replica_context, RayServeException, "only inside a deployment"),
        (lambda: Steered.options(ray_actor_options={"name": "x"}), ValueError, "'name' is not among"),
        (lambda: Steered.options(ray_actor_options={"num_cpus": -1}), ValueError, "num_cpus"),
        (lambda: Steered.options(ray_actor_options=[]), TypeError, "must be a dict"),
        (lambda: serve.deployment(3), TypeError, "class or function"),
        (lambda: serve.deployment(tinyray.remote(dict)), TypeError, "place of @tinyray.remote"),
        (lambda: serve.DeploymentHandle("app").add(1), TypeError, r"write handle.remote"),
        (lambda: Steered("a"), TypeError, "cannot be called directly"),
        (lambda: Steered.bind(), TypeError, "'label'"),
        (lambda: Steered.bind("a").remote(), AttributeError, "becomes a handle when"),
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
