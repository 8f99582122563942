"""Carries out tinyray's public functions on Ray."""

from __future__ import annotations

import contextlib
import inspect
import logging
import math
import operator
import threading
import time
from typing import TYPE_CHECKING, Any

from tinyray._compat.alias import is_aliased

if is_aliased():
    raise RuntimeError("the Ray engine needs real Ray, and `ray` is tinyray here: run without the alias")
try:
    import ray
    import ray.experimental.internal_kv
    import ray.util.metrics
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"the Ray engine needs Ray: in the checkout, pip install '.[ray]' ({error})"
    ) from None

from tinyray._api import checks, engines
from tinyray._api.context import RuntimeContext
from tinyray._compat.ray_engine import hosting, nursery, proxies
from tinyray._compat.ray_engine.errors import translating
from tinyray._compat.ray_engine.proxies import from_ray, to_ray
from tinyray._core_worker import current
from tinyray._core_worker.ref import ObjectRef
from tinyray._model.settings import Settings
from tinyray.exceptions import GetTimeoutError

if TYPE_CHECKING:
    from tinyray._api.actors import _Class
    from tinyray._api.functions import _Function
    from tinyray._api.options import Options

logger = logging.getLogger("tinyray")

_METRIC_VERBS = {"counter": "inc", "gauge": "set", "histogram": "observe"}


def start(arguments: dict[str, Any]) -> RayEngine:
    """If the program has called `ray.init` itself, its session is used, and is left running at the end."""
    arguments = {name: value for name, value in arguments.items() if value is not None}
    if arguments.pop("local_mode", False):
        raise ValueError("local_mode=True is not possible on the Ray engine")
    grace = checks.number("kill_timeout", arguments.pop("kill_timeout", Settings().kill_timeout))
    if ray.is_initialized():
        return RayEngine(grace, owns_session=False)
    if config := arguments.pop("job_config", None):
        arguments = {"runtime_env": config.runtime_env, "namespace": config.ray_namespace} | arguments
        theirs = {"metadata": config.metadata, "default_actor_lifetime": config.default_actor_lifetime}
        arguments["job_config"] = ray.job_config.JobConfig(**theirs)
    if "memory" in arguments:
        arguments["_memory"] = arguments.pop("memory")
    known = {*inspect.signature(ray.init).parameters, "object_spilling_directory", "_memory"}
    for name in sorted(arguments.keys() - known):
        logger.warning("%s=%r has no effect on the Ray engine", name, arguments.pop(name))
    with translating():
        context = ray.init(**arguments)
    return RayEngine(grace, owns_session=True, dashboard_url=context.dashboard_url or None)


def attach(token: Any) -> Any:
    """In a worker of Ray's."""
    if engines.active is None and current.client is None:
        engines.active = RayEngine(Settings().kill_timeout, owns_session=False)
    return token()


class RayEngine:
    def __init__(self, grace: float, *, owns_session: bool, dashboard_url: str | None = None) -> None:
        self._dashboard_url = dashboard_url
        self._grace = grace
        self._owns_session = owns_session
        self._metrics: dict[str, Any] = {}

    def whereabouts(self) -> tuple[str, str, str | None]:
        context = ray.get_runtime_context()
        return context.gcs_address, context.get_node_id(), self._dashboard_url

    def close(self) -> None:
        if self._owns_session:
            ray.shutdown()

    def submit(self, function: _Function, options: Options, args: Any, kwargs: Any) -> Any:
        function.signature.check(args, kwargs)
        result = proxies.start(hosting.function_on_ray(function, options), args, kwargs)
        nursery.adopt_call(result)
        return result

    def create(self, described: _Class, options: Options, args: Any, kwargs: Any) -> Any:
        handle = proxies.start(hosting.class_on_ray(described, options), args, kwargs)
        if options.get("lifetime") != "detached":
            nursery.adopt_actor(handle._raw)
        return handle

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        with translating():
            if own := getattr(self, f"_{name.rpartition('.')[2]}", None):
                return own(*args, **kwargs)
            theirs = operator.attrgetter(name)(ray)
            return from_ray(theirs(*map(to_ray, args), **{k: to_ray(v) for k, v in kwargs.items()}))

    def _put(self, value: Any) -> Any:
        if isinstance(value, ObjectRef):
            raise TypeError("put() was given an ObjectRef: pass the ref on as it is, or wrap it in a list")
        proxies.share_serializers()
        return from_ray(ray.put(value))

    _share_serializers = staticmethod(proxies.share_serializers)

    def _get(self, refs: Any, timeout: float | None) -> Any:
        if isinstance(refs, proxies.RayGenerator):
            return refs
        raw = to_ray(refs)
        try:
            return _in_slices(lambda seconds: ray.get(raw, timeout=seconds), timeout)
        except ray.exceptions.GetTimeoutError:
            raise
        except ray.exceptions.RayError as error:
            for ref in refs if isinstance(refs, list) else [refs]:
                if getattr(ref, "_call", None) and _failed_with(ref._raw, error):
                    ref._delivered()
            raise

    def _wait(self, refs: Any, num_returns: int, timeout: float | None, fetch_local: bool) -> Any:
        raw = to_ray(refs)
        ready: set[Any] = set()

        def attempt(seconds: float | None) -> None:
            ready.update(ray.wait(raw, num_returns=num_returns, timeout=seconds, fetch_local=fetch_local)[0])
            if raw and len(ready) < num_returns:
                raise GetTimeoutError

        with contextlib.suppress(GetTimeoutError):
            _in_slices(attempt, timeout)
        chosen = dict.fromkeys([ref for ref in refs if to_ray(ref) in ready][:num_returns])
        return list(chosen), [ref for ref in refs if ref not in chosen]

    def _kill(self, actor: Any, no_restart: bool, force: bool, timeout: float | None, wait: bool) -> None:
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

    def _find_actor(self, name: str, namespace: str | None) -> Any:
        with contextlib.suppress(ValueError):
            return from_ray(ray.get_actor(name, namespace))
        return None

    def _nursery(self, timeout: float | None = None) -> nursery.RayNursery:
        return nursery.RayNursery(checks.seconds("timeout", timeout), self._grace)

    def _record_metric(self, kind: str, info: dict[str, Any], value: float, tags: dict[str, str]) -> None:
        del info["default_tags"]
        if (key := repr((kind, info))) not in self._metrics:
            self._metrics[key] = getattr(ray.util.metrics, kind.title())(**info)
        getattr(self._metrics[key], _METRIC_VERBS[kind])(value, tags)

    def _get_runtime_context(self) -> RuntimeContext:
        return _Context()

    def _get_gpu_ids(self) -> list[Any]:
        return [int(gpu) if str(gpu).isdigit() else gpu for gpu in ray.get_gpu_ids()]


class _Context(RuntimeContext):
    def __getattribute__(self, name: str) -> Any:
        if name.startswith("__"):
            return super().__getattribute__(name)
        return from_ray(getattr(ray.get_runtime_context(), name))


def _in_slices(attempt: Any, timeout: float | None) -> Any:
    """A wait in a nursery comes up for air, so that it can be unwound when the nursery fails."""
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
