"""Serves one application on the engine and port that it is given, until its input closes."""

import importlib
import sys
from typing import Any

name, port = sys.argv[1], int(sys.argv[2])
engine, serve = importlib.import_module(name), importlib.import_module(f"{name}.serve")
# tinyray logs no requests, so Ray is spared that work too.
quiet = {"logging_config": {"enable_access_log": False}} if name == "ray" else {}


@serve.deployment(num_replicas=2, max_ongoing_requests=32, **quiet)
class Echo:
    async def __call__(self, request: Any) -> str:
        return str(request.query_params["n"])


engine.init(num_cpus=2, include_dashboard=False)
serve.start(http_options={"host": "127.0.0.1", "port": port}, **quiet)
serve.run(Echo.bind())
print("serving", flush=True)
sys.stdin.read()
