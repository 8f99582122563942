"""What the public functions need from an engine. They have checked their arguments by the time they call it.

An engine gives out its own subclasses of refs, generators, handles, placement groups and contexts.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, NamedTuple, Protocol

from tinyray._api import worker
from tinyray._api.described import _Class, _Function
from tinyray._api.group_handle import PlacementGroup
from tinyray._api.handles import ActorHandle
from tinyray._api.options import Options
from tinyray._api.runtime_context import RuntimeContext
from tinyray._core_worker.ref import Ref
from tinyray._model.groups import GroupSpec
from tinyray._model.series import Series


class TaskRoute(Protocol):
    """All of a call but its arguments."""

    @property
    def worker(self) -> object:
        """It is kept for further calls for as long as this is the caller's core worker."""

    def submit(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...


class Nursery(AbstractContextManager[Any, None], AbstractAsyncContextManager[Any, None], Protocol): ...


class Whereabouts(NamedTuple):
    address: str
    node_id: str
    dashboard_url: str | None = None


class Runtime(Protocol):
    ref_types: tuple[type, ...]  # that `get` and `wait` take

    def whereabouts(self) -> Whereabouts: ...

    def context(self) -> RuntimeContext: ...

    def gpu_ids(self) -> list[Any]: ...

    def node_ip_address(self) -> str: ...

    # Tasks and actors

    def task_route(self, function: _Function, options: Options) -> TaskRoute: ...

    def create_actor(
        self, described: _Class, options: Options, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> ActorHandle[Any]: ...

    def find_actor(self, name: str, namespace: str | None, *, must_stay: bool) -> ActorHandle[Any] | None:
        """With `must_stay`, never one that is on its way out."""

    def named_actors(self, all_namespaces: bool) -> list[Any]: ...

    def kill(self, actor: Any, no_restart: bool, force: bool, timeout: float | None, wait: bool) -> None: ...

    def exit_actor(self) -> None:
        """It raises, either to end the actor or because there is none."""

    def cancel(self, ref: Ref, force: bool, recursive: bool) -> None: ...

    def nursery(self, timeout: float | None) -> Nursery: ...

    # Objects

    def put(self, value: object) -> Ref: ...

    def get(self, refs: Sequence[Ref], timeout: float | None) -> list[Any]: ...

    def wait(
        self, items: list[Any], num_returns: int, timeout: float | None, fetch_local: bool
    ) -> tuple[list[Any], list[Any]]:
        """`items` are refs and generators."""

    def serializers_changed(self) -> None: ...

    # The cluster

    def nodes(self) -> list[dict[str, Any]]: ...

    def resources(self, *, only_free: bool) -> dict[str, float]: ...

    def create_group(self, spec: GroupSpec, arguments: dict[str, Any]) -> PlacementGroup:
        """`spec` is what the `arguments` of `placement_group` come to, with no id, namespace or owner."""

    def remove_group(self, group: PlacementGroup) -> None: ...

    def find_group(self, name: str) -> PlacementGroup | None: ...

    def current_group(self) -> PlacementGroup | None: ...

    def group_table(self, group: PlacementGroup | None) -> dict[str, Any]: ...

    def kv_get(self, namespace: bytes, key: bytes) -> bytes | None: ...

    def kv_keys(self, namespace: bytes, prefix: bytes) -> list[bytes]: ...

    def kv_put(self, namespace: bytes, key: bytes, value: bytes, overwrite: bool) -> bool: ...

    def kv_delete(self, namespace: bytes, key: bytes, by_prefix: bool) -> int: ...

    def record_metric(self, series: Series, numbers: Sequence[float]) -> None: ...

    def timeline(self) -> list[dict[str, Any]]: ...


active: Runtime | None = None


def get() -> Runtime:
    """The first use starts a cluster."""
    while (found := active) is None:
        worker.start_session()
    return found


def running() -> Runtime | None:
    """It starts no cluster."""
    return get() if worker.find() else active


def of(ref: object) -> Runtime:
    """The same as `get`, but a ref from a session that is over is refused, and starts no new one."""
    if (me := getattr(getattr(ref, "_worker", None), "me", None)) and me.is_closed:
        me.check_usable(ref)
    return active or get()
