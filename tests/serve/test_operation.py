"""Logs, metrics, and the options that whoever runs an application sets."""

import json
import logging
import re

import pytest

import tinyray
from tests.serve import web
from tests.state.looking import scrape
from tests.support import UserError, wait_until
from tinyray import serve


@serve.deployment
class Noisy:
    def __init__(self):
        self.visits = serve.metrics.Counter("visits", tag_keys=("route",))

    def reconfigure(self, config):
        self.config = config

    def __call__(self, request):
        logging.getLogger("ray.serve").info("working", extra={"job": 7})
        self.visits.inc()
        if "fail" in request.url.path:
            raise UserError("it broke")
        context = serve.get_replica_context()
        assert context.servable_object is self
        return [context.app_name, context.deployment, context.rank.rank, getattr(self, "config", None)]


def test_logs_and_metrics(shutdown_after, tmp_path, capfd):
    dashboard = tinyray.init(num_cpus=1, include_dashboard=True, dashboard_port=0).dashboard_url
    port = web.start()
    serve.run(Noisy.options(user_config={"level": 2}).bind(), name="loud", route_prefix="/loud")
    config = {"encoding": "JSON", "enable_access_log": False, "logs_dir": tmp_path}
    serve.run(Noisy.bind(), name="json", route_prefix="/json", logging_config=config)

    failed = web.request(port, "/loud/fail", headers={"x-request-id": "mine"})
    worked, absent, quiet = (web.request(port, path) for path in ("/loud/a%0Ab", "/absent", "/json"))
    assert (failed.headers["x-request-id"], worked.json()) == ("mine", ["loud", "Noisy", 0, {"level": 2}])
    text = []
    for pattern in (
        r"loud Noisy \w+ mine -- working",
        r"ERROR .* mine -- GET '/loud/fail' failed(?s:.*)UserError: it broke",
        r"mine -- GET /loud/fail 500 [\d.]+ms",
        rf"{worked.headers['x-request-id']} -- GET /loud/a%0Ab 200",
        rf"{absent.headers['x-request-id']} -- GET /absent 404",
    ):
        wait_until(
            lambda pattern=pattern: text.append(capfd.readouterr().err) or re.search(pattern, "".join(text))
        )

    def total(name, *tags):
        return sum(
            value for key, value in scrape(dashboard).items() if key[0] == name and set(tags) <= set(key)
        )

    wait_until(lambda: total("serve_deployment_request_counter_total") == total("visits_total") == 3)
    wait_until(lambda: total("serve_http_request_latency_ms_count") == 4)
    assert total("serve_num_http_requests_total", "loud", "/loud", "GET", "200") == 1
    assert total("serve_num_http_error_requests_total") == 2
    assert total("serve_deployment_error_counter_total", "loud", "Noisy") == 1
    assert total("visits_total", "loud", "Noisy", "/loud") == 2

    (file,) = tmp_path.glob("json_Noisy_*.log")
    (line,) = map(json.loads, file.read_text().splitlines())
    expected = {"message": "working", "job": 7, "request_id": quiet.headers["x-request-id"], "route": "/json"}
    assert expected.items() <= line.items()


@pytest.mark.long
def test_a_root_path_a_timeout_and_proxies_on_the_head_alone(cluster, board):
    @serve.deployment
    async def handler(request):
        if request.url.path.endswith("slow"):
            await web.hang(board, "slow")
        return [request.url.path, request.scope["root_path"]]

    cluster.add_node()
    serve.start("HeadOnly", serve.HTTPOptions(port=0, root_path="/outer", request_timeout_s=2))
    assert list(serve.status().proxies) == [cluster.head_node.node_id]
    port = web.port_of(cluster.head_node.node_id)
    serve.run(handler.bind(), route_prefix="/app")
    assert web.request(port, "/app/x").json() == ["/outer/app/x", "/outer/app"]
    assert web.request(port, "/app/slow").status_code == 408
    board.wait("slow.cancelled")
