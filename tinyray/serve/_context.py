"""Which replica and which request the running code belongs to."""

from __future__ import annotations

import asyncio
import contextvars
import os
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

from tinyray.serve.exceptions import RayServeException

_random = Random()  # not the user's, who may have seeded it
os.register_at_fork(after_in_child=_random.seed)


class DeploymentID(NamedTuple):
    name: str
    app_name: str


class ReplicaID(NamedTuple):
    unique_id: str
    deployment_id: DeploymentID


class ReplicaRank(NamedTuple):
    rank: int  # from 0; a replacement has that of the replica that it replaces


@dataclass
class ReplicaContext:
    """Where a replica stands. `rank.rank` is its number, among `world_size` replicas."""

    app_name: str
    deployment: str
    replica_tag: str
    code_version: str
    rank: ReplicaRank
    world_size: int  # how many replicas its deployment should have now
    _deployments: tuple[str, ...] = ()  # the names of all deployments in its version
    servable_object: Any = None  # the user's instance, once its constructor has returned

    @property
    def replica_id(self) -> ReplicaID:
        return ReplicaID(self.replica_tag, DeploymentID(self.deployment, self.app_name))


class RequestContext:
    """What a running request knows of itself. A constructor, a batch and a model's loader have one too."""

    __slots__ = ("calls", "model_id", "on_end", "replica", "request_id", "route")

    def __init__(
        self, replica: ReplicaContext | None, request_id: str = "", route: str = "", model_id: str = ""
    ) -> None:
        self.replica = replica
        self.request_id = request_id
        self.route = route
        self.model_id = model_id
        self.calls: set[Any] = set()  # the futures of its unfinished calls on handles
        self.on_end: list[Callable[[], object]] | None = None  # None unless it is a request that is running

    def cancel_calls(self) -> None:
        for call in list(self.calls):
            call.cancel()

    def begin(self, *on_end: Callable[[], object]) -> None:
        self.on_end = list(on_end)
        current_request.set(self)

    def end(self, *, is_cancelled: bool = False) -> None:
        task = asyncio.current_task()
        if is_cancelled or (task and task.cancelling()):  # a handler may swallow its cancellation
            self.cancel_calls()
        callbacks, self.on_end = self.on_end, None
        for callback in callbacks or ():
            callback()

    def __enter__(self) -> None:
        self.begin()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.end(is_cancelled=isinstance(error, asyncio.CancelledError))


current_request: contextvars.ContextVar[RequestContext | None] = contextvars.ContextVar(
    "tinyray_serve_request", default=None
)
_process_replica: ReplicaContext | None = None  # for threads that the user starts, which inherit no context


def new_id() -> str:
    return f"{_random.getrandbits(128):032x}"


def set_process_replica(replica: ReplicaContext) -> None:
    global _process_replica
    _process_replica = replica


def current_replica() -> ReplicaContext | None:
    request = current_request.get()
    return (request and request.replica) or _process_replica


def shared_context(model_id: str = "") -> contextvars.Context:
    """For work that serves several requests, and so must not be cancelled along with one of them."""
    context = contextvars.Context()
    context.run(current_request.set, RequestContext(current_replica(), model_id=model_id))
    return context


def get_replica_context() -> ReplicaContext:
    """The application, deployment and replica that the calling code runs in."""
    if (replica := current_replica()) is None:
        raise RayServeException("get_replica_context() works only inside a deployment")
    return replica


def get_multiplexed_model_id() -> str:
    """The model that the current request asked for, or "" if it named none."""
    request = current_request.get()
    return request.model_id if request else ""
