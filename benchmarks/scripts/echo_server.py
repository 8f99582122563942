"""Serves one row's application on the engine and port that it is given, until its input closes."""

import importlib
import sys
from collections.abc import AsyncIterator
from typing import Any

from fastapi import FastAPI
from starlette.responses import StreamingResponse

name, port, row = sys.argv[1], int(sys.argv[2]), sys.argv[3]
engine, serve = importlib.import_module(name), importlib.import_module(f"{name}.serve")
quiet = {"logging_config": {"enable_access_log": False}}
deployment = serve.deployment(
    num_replicas=2, max_ongoing_requests=32, ray_actor_options={"num_cpus": 0}, **quiet
)
api = FastAPI()


@deployment
class Plain:
    async def __call__(self, request: Any) -> str:
        return str(request.query_params["n"])


@deployment
@serve.ingress(api)
class Routes:
    @api.get("/")
    async def echo(self, n: int) -> int:
        return n


@deployment
class Inner:
    async def __call__(self, number: str) -> str:
        return number


@deployment
class Chain:
    def __init__(self, inner: Any) -> None:
        self.inner = inner

    async def __call__(self, request: Any) -> Any:
        return await self.inner.remote(request.query_params["n"])


@deployment
class Stream:
    async def __call__(self, request: Any) -> StreamingResponse:
        async def pieces() -> AsyncIterator[str]:
            for _ in range(10):
                yield request.query_params["n"]

        return StreamingResponse(pieces())


apps = {
    "plain": Plain.bind(),
    "fastapi": Routes.bind(),
    "chain": Chain.bind(Inner.bind()),
    "stream": Stream.bind(),
}
engine.init(num_cpus=2, include_dashboard=False)
serve.start(http_options={"host": "127.0.0.1", "port": port}, **quiet)
serve.run(apps[row])
print("serving", flush=True)
sys.stdin.read()
