"""Carries out tinyray's public functions on Ray."""

from __future__ import annotations

import contextlib
import inspect
import logging
import math
import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tinyray._compat.alias import is_aliased

if is_aliased():
    raise RuntimeError("the Ray engine needs real Ray, and `ray` is tinyray here: run without the alias")
try:
    import ray
    import ray.experimental.internal_kv as kv
    import ray.util.metrics
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"the Ray engine needs Ray: in the checkout, pip install '.[ray]' ({error})"
    ) from None

from tinyray._api import checks, runtime
from tinyray._api.libraries import check_warm_imports
from tinyray._api.logging_config import log_format
from tinyray._api.runtime_context import RuntimeContext
from tinyray._compat.ray_engine import hosting, long_waits, nursery, proxies
from tinyray._compat.ray_engine.errors import translating
from tinyray._compat.ray_engine.proxies import from_ray, to_ray
from tinyray._core_worker import current
from tinyray._core_worker.ref import ObjectRef
from tinyray._model.settings import Settings
from tinyray.exceptions import GetTimeoutError

if TYPE_CHECKING:
    from tinyray._api.described import _Class, _Function
    from tinyray._api.options import Options
    from tinyray._model.groups import GroupSpec
    from tinyray._model.series import Series

logger = logging.getLogger("tinyray")

_METRIC_VERBS = {"counter": "inc", "gauge": "set", "histogram": "observe"}


def start(arguments: dict[str, Any]) -> RayEngine:
    """If the program has called `ray.init` itself, its session is used, and is left running at the end."""
    arguments = {name: value for name, value in arguments.items() if value is not None}
    if arguments.pop("local_mode", False):
        raise ValueError("local_mode=True is not possible on the Ray engine")
    if "memory_limit" in arguments:
        raise ValueError(
            "memory_limit is not possible on the Ray engine, whose monitor watches the whole node"
        )
    if check_warm_imports(arguments.pop("warm_imports", None)):
        raise ValueError("warm_imports is not possible on the Ray engine, which forks no worker from another")
    grace = checks.number("kill_timeout", arguments.pop("kill_timeout", Settings().kill_timeout))
    if ray.is_initialized():
        return RayEngine(grace, owns_session=False)
    if config := arguments.pop("job_config", None):
        arguments = {"runtime_env": config.runtime_env, "namespace": config.ray_namespace} | arguments
        theirs = {"metadata": config.metadata, "default_actor_lifetime": config.default_actor_lifetime}
        arguments["job_config"] = ray.job_config.JobConfig(**theirs)
    is_rays = isinstance(arguments.get("logging_config"), ray.LoggingConfig)
    if not is_rays and (wanted := log_format(arguments.get("logging_config"))):
        level = logging.getLevelName(wanted.level)
        arguments["logging_config"] = ray.LoggingConfig(wanted.encoding, level, list(wanted.attributes))
    if "memory" in arguments:
        arguments["_memory"] = arguments.pop("memory")
    known = {*inspect.signature(ray.init).parameters, "object_spilling_directory", "_memory"}
    for name in sorted(arguments.keys() - known):
        logger.warning("%s=%r has no effect on the Ray engine", name, arguments.pop(name))
    with translating():
        context = ray.init(**arguments)
    return RayEngine(grace, owns_session=True, dashboard_url=context.dashboard_url or None)


class _EngineSwitch:
    """It is pickled with the user's code. Unpickling it turns the engine on in Ray's worker."""

    def __reduce__(self) -> tuple[Any, ...]:
        return attach, (_EngineSwitch,)


def attach(token: Any) -> Any:
    if runtime.active is None and current.find() is None:
        runtime.active = RayEngine(Settings().kill_timeout, owns_session=False)
    return token()


class _Route:
    worker = NotImplemented  # it matches no core worker, so each call asks for a new route

    def __init__(self, function: _Function, options: Options) -> None:
        self._remote = hosting.function_on_ray(function, options, _EngineSwitch())

    def submit(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = proxies.start(self._remote, args, kwargs)
        nursery.adopt_call(result)
        return result


class RayEngine:
    ref_types: tuple[type, ...] = (ObjectRef, ray.ObjectRef, ray.ObjectRefGenerator)

    def __init__(self, grace: float, *, owns_session: bool, dashboard_url: str | None = None) -> None:
        self._dashboard_url = dashboard_url
        self._grace = grace
        self._owns_session = owns_session
        self._metrics: dict[Series, Any] = {}

    def whereabouts(self) -> runtime.Whereabouts:
        context = ray.get_runtime_context()
        return runtime.Whereabouts(context.gcs_address, context.get_node_id(), self._dashboard_url)

    def close(self) -> None:
        if self._owns_session:
            ray.shutdown()

    def task_route(self, function: _Function, options: Options) -> _Route:
        return _Route(function, options)

    def create_actor(self, described: _Class, options: Options, args: Any, kwargs: Any) -> Any:
        handle = proxies.start(hosting.class_on_ray(described, options, _EngineSwitch()), args, kwargs)
        if options.get("lifetime") != "detached":
            nursery.adopt_actor(handle._raw)
        return handle

    @translating()
    def put(self, value: Any) -> Any:
        proxies.share_serializers()
        return from_ray(ray.put(value))

    def serializers_changed(self) -> None:
        proxies.share_serializers()

    @translating()
    def get(self, refs: Any, timeout: float | None) -> Any:
        raw = to_ray(refs)
        try:
            return _wait_for(lambda seconds: ray.get(raw, timeout=seconds), timeout)
        except ray.exceptions.GetTimeoutError:
            raise
        except ray.exceptions.RayError as error:
            for ref in refs:
                if getattr(ref, "_call", None) and _failed_with(ref._raw, error):
                    ref._delivered()
            raise

    @translating()
    def wait(self, refs: Any, num_returns: int, timeout: float | None, fetch_local: bool) -> Any:
        raw = to_ray(refs)
        ready: set[Any] = set()

        def attempt(seconds: float | None) -> None:
            ready.update(ray.wait(raw, num_returns=num_returns, timeout=seconds, fetch_local=fetch_local)[0])
            if raw and len(ready) < num_returns:
                raise GetTimeoutError

        with contextlib.suppress(GetTimeoutError):
            _wait_for(attempt, timeout)
        chosen = dict.fromkeys([ref for ref in refs if to_ray(ref) in ready][:num_returns])
        return list(chosen), [ref for ref in refs if ref not in chosen]

    @translating()
    def kill(self, actor: Any, no_restart: bool, force: bool, timeout: float | None, wait: bool) -> None:
        raw, grace = actor._raw, self._grace if timeout is None else timeout
        if not no_restart and (wait or not force):
            raise ValueError("on the Ray engine, no_restart=False cannot go with force=False or wait=True")
        if force:
            ray.kill(raw, no_restart=no_restart)
        elif wait:
            nursery.end_actors([raw], grace)
        else:
            threading.Thread(target=nursery.end_actors, args=([raw], grace), daemon=True).start()
        while wait and not _is_dead(raw):
            time.sleep(nursery.POLL_SECONDS)

    @translating()
    def find_actor(self, name: str, namespace: str | None, *, must_stay: bool) -> Any:
        with contextlib.suppress(ValueError):
            return from_ray(ray.get_actor(name, namespace))
        return None

    def nursery(self, timeout: float | None) -> runtime.Nursery:
        return nursery.RayNursery(timeout, self._grace)

    def record_metric(self, series: Series, numbers: Sequence[float]) -> None:
        tags = dict(series.tags)
        if (key := series._replace(tags=tuple((name, "") for name in tags))) not in self._metrics:
            more = {"boundaries": list(series.boundaries)} if series.boundaries else {}
            kind = getattr(ray.util.metrics, series.kind.title())
            self._metrics[key] = kind(series.name, series.description, tag_keys=tuple(tags), **more)
        count = int(sum(numbers[:-1])) or 1  # a histogram's values may come together, if they share a bucket
        for _ in range(count):
            getattr(self._metrics[key], _METRIC_VERBS[series.kind])(numbers[-1] / count, tags)

    def named_actors(self, all_namespaces: bool) -> Any:
        return _on_ray(ray.util.list_named_actors, all_namespaces)

    def exit_actor(self) -> None:
        _on_ray(ray.actor.exit_actor)

    def cancel(self, ref: Any, force: bool, recursive: bool) -> None:
        _on_ray(ray.cancel, ref, force=force, recursive=recursive)

    def nodes(self) -> Any:
        return _on_ray(ray.nodes)

    def resources(self, *, only_free: bool) -> Any:
        return _on_ray(ray.available_resources if only_free else ray.cluster_resources)

    def create_group(self, spec: GroupSpec, arguments: dict[str, Any]) -> Any:
        return _on_ray(ray.util.placement_group, **{k: v for k, v in arguments.items() if v is not None})

    def remove_group(self, group: Any) -> None:
        _on_ray(ray.util.remove_placement_group, group)

    def find_group(self, name: str) -> Any:
        return _on_ray(ray.util.get_placement_group, name)

    def current_group(self) -> Any:
        return _on_ray(ray.util.get_current_placement_group)

    def group_table(self, group: Any) -> Any:
        return _on_ray(ray.util.placement_group_table, group)

    def kv_get(self, namespace: bytes, key: bytes) -> Any:
        return _on_ray(kv._internal_kv_get, key, namespace=namespace or None)

    def kv_keys(self, namespace: bytes, prefix: bytes) -> Any:
        return _on_ray(kv._internal_kv_list, prefix, namespace=namespace or None)

    def kv_put(self, namespace: bytes, key: bytes, value: bytes, overwrite: bool) -> Any:
        return _on_ray(kv._internal_kv_put, key, value, overwrite, namespace=namespace or None)

    def kv_delete(self, namespace: bytes, key: bytes, by_prefix: bool) -> Any:
        return _on_ray(kv._internal_kv_del, key, del_by_prefix=by_prefix, namespace=namespace or None)

    def timeline(self) -> Any:
        return _on_ray(ray.timeline)

    def node_ip_address(self) -> str:
        return str(ray.util.get_node_ip_address())

    def context(self) -> RuntimeContext:
        return _Context()

    def gpu_ids(self) -> list[Any]:
        return [int(gpu) if str(gpu).isdigit() else gpu for gpu in ray.get_gpu_ids()]


class _Context(RuntimeContext):
    def __getattribute__(self, name: str) -> Any:
        if name.startswith("__"):
            return super().__getattribute__(name)
        return from_ray(getattr(ray.get_runtime_context(), name))


def _on_ray(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    with translating():
        return from_ray(function(*map(to_ray, args), **kwargs))


def _wait_for(attempt: Any, timeout: float | None) -> Any:
    with long_waits.watched(timeout):
        return _in_slices(attempt, timeout)


def _in_slices(attempt: Any, timeout: float | None) -> Any:
    """In a nursery, wait in short steps, so that the wait can raise soon after the nursery fails."""
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    while nursery.current():
        try:
            return attempt(min(nursery.POLL_SECONDS, max(0, deadline - time.monotonic())))
        except TimeoutError as error:
            if isinstance(error, ray.exceptions.RayTaskError) or time.monotonic() >= deadline:
                raise
    return attempt(timeout)


def _failed_with(raw: Any, error: BaseException) -> bool:
    try:
        ray.get(raw, timeout=0)
    except ray.exceptions.RayError as own:
        return str(own) == str(error)
    return False


def _is_dead(actor: Any) -> bool:
    try:
        ray.get(actor.__ray_ready__.remote(), timeout=1)
    except ray.exceptions.RayError as error:
        return isinstance(error, ray.exceptions.ActorDiedError)
    return False
