"""`init` and `shutdown`."""

from __future__ import annotations

import _thread
import atexit
import contextlib
import importlib
import logging
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self

from tinyray._api import checks, environments, node_options, runtime, worker
from tinyray._api.libraries import check_warm_imports
from tinyray._api.logging_config import LoggingConfig, log_format
from tinyray._api.runtime_env import JobConfig
from tinyray._boundary import is_inside, refuse_gevent
from tinyray._core_worker import current
from tinyray._model.members import JobOptions
from tinyray._model.settings import Settings
from tinyray._process import machine

if TYPE_CHECKING:
    from tinyray._core_worker.core_worker import CoreWorker
    from tinyray._node.driver import Driver
    from tinyray._wire.loop import Loop

logger = logging.getLogger("tinyray")

_RAY_ENGINE = "tinyray._compat.ray_engine.engine"
_FIRST_LOOK_SECONDS = 1

_lock = threading.RLock()
_session: Session | None = None
_simulation: Simulation | None = None
own_clusters: dict[str, Loop] = {}  # by address: a driver in the same process needs no thread of its own


class Simulation(Protocol):
    """What `init` starts in place of a cluster, while `testing.explore` runs a scenario."""

    def start(self, arguments: dict[str, Any]) -> Any:
        """Gives a `Runtime` that has a `close` method."""

    def is_driver(self) -> bool: ...


class Session:
    """What `init` returns. As a context manager, it calls `shutdown` at the end."""

    dashboard_url: str | None = None

    def __init__(self, teardown: contextlib.ExitStack) -> None:
        self._teardown = teardown
        address, node_id, self.dashboard_url = runtime.get().whereabouts()
        self.address_info = {"address": address, "gcs_address": address, "node_id": node_id}

    def __getitem__(self, key: str) -> str:
        return self.address_info[key]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect()

    def disconnect(self) -> None:
        if _session is self:
            shutdown()


def init(
    address: str | None = None,
    *,
    num_cpus: float | None = None,
    num_gpus: float | None = None,
    resources: dict[str, float] | None = None,
    object_store_memory: float | None = None,
    memory: float | None = None,
    memory_limit: float | None = None,
    labels: dict[str, str] | None = None,
    object_spilling_directory: str | os.PathLike[str] | Literal[False] | None = None,
    namespace: str | None = None,
    runtime_env: dict[str, Any] | None = None,
    job_config: JobConfig | None = None,
    local_mode: bool | None = False,
    ignore_reinit_error: bool | None = False,
    log_to_driver: bool | None = True,
    logging_level: int | str | None = None,
    logging_config: LoggingConfig | dict[str, Any] | None = None,
    include_dashboard: bool | None = None,
    dashboard_port: int | None = None,
    kill_timeout: float | None = None,
    node_timeout: float | None = None,
    head_timeout: float | None = None,
    warm_imports: Sequence[str] | bool | None = None,
    engine: Literal["tinyray", "ray"] | None = None,
) -> Session:
    """Start a cluster inside this process, or with `address` join one as a new job.

    What it returns is a context manager, which calls `shutdown` at its end.

    `address` is `"HOST:PORT"`, `"auto"` for the cluster on this host, or `"local"` for a new one.
    `TINYRAY_ADDRESS` stands in for `None` and `"auto"`.

    | for a new cluster | meaning | default |
    | --- | --- | --- |
    | `num_cpus` | the node's CPUs | those that affinity and cgroup limits allow |
    | `num_gpus` | its GPUs | the NVIDIA devices that are visible |
    | `resources`, `labels` | what else it offers, and its labels | none |
    | `object_store_memory` | the store's size in bytes; a page costs nothing until used | 30% of the memory |
    | `object_spilling_directory` | where a full store spills; `False` for nowhere | the temporary directory |
    | `memory` | the bytes that work can reserve | all that the store leaves |
    | `memory_limit` | the bytes that the workers may use together | until 95% of the memory is in use |
    | `kill_timeout` | seconds for a graceful exit, before SIGKILL | 5 |
    | `node_timeout` | seconds of silence, before a node is declared dead | 10 |
    | `head_timeout` | seconds that nodes and drivers go on without a head | 60 |
    | `local_mode` | run the workers as threads of this process | `False` |

    The default store also keeps within cgroup limits, `ulimit -f` and an eighth of `ulimit -v`.

    | for the job | meaning | default |
    | --- | --- | --- |
    | `namespace` | where its actors' names are kept | one of its own |
    | `runtime_env`, `job_config` | variables, files and packages for its workers | none |
    | `warm_imports` | more modules that workers are born with; `False` for none | the usual libraries |
    | `log_to_driver` | show what workers print | `True` |
    | `logging_config` | a `LoggingConfig` for the driver and the workers | none |
    | `logging_level` | the level of the `tinyray` logger | left alone |
    | `include_dashboard`, `dashboard_port` | serve the dashboard | off; 8265, or else a free port |
    | `ignore_reinit_error` | if there is a session already, return it and do not raise | `False` |
    | `engine` | `"ray"` runs the program on real Ray | `TINYRAY_ENGINE`, or else `"tinyray"` |
    """
    arguments = dict(locals())
    global _session
    node = {
        "num_cpus": num_cpus,
        "num_gpus": num_gpus,
        "resources": resources,
        "object_store_memory": object_store_memory,
        "memory": memory,
        "memory_limit": memory_limit,
        "labels": labels,
        "object_spilling_directory": object_spilling_directory,
    }
    limits = {"kill_timeout": kill_timeout, "node_timeout": node_timeout, "head_timeout": head_timeout}
    with _lock:
        if is_initialized():
            if not ignore_reinit_error:
                raise RuntimeError(
                    "you called tinyray.init twice: call shutdown() first, or pass ignore_reinit_error=True"
                )
            return _session or Session(contextlib.ExitStack())
        if _chosen_engine(arguments.pop("engine")) == "ray" or _simulation:
            runtime.active = other = (_simulation or importlib.import_module(_RAY_ENGINE)).start(arguments)
            teardown = contextlib.ExitStack()
            teardown.callback(other.close)
            _session = Session(teardown)
            return _session
        refuse_gevent()
        config = JobConfig() if job_config is None else job_config
        if not isinstance(config, JobConfig):
            raise TypeError(f"job_config must be a JobConfig, not {job_config!r}")
        if (namespace := config.ray_namespace if namespace is None else namespace) is not None:
            checks.text("namespace", namespace)
        if logging_level is not None:
            logger.setLevel(logging_level.upper() if isinstance(logging_level, str) else logging_level)
        if local_mode and address not in (None, "local"):
            raise ValueError(f"local_mode=True runs in this process, so it cannot join {address!r}")
        if dashboard_port is not None and checks.whole("dashboard_port", dashboard_port) > 65535:
            raise ValueError(f"dashboard_port must be up to 65535, not {dashboard_port}")
        environment, uploads = environments.for_job(
            config.runtime_env if runtime_env is None else runtime_env
        )
        job = JobOptions(
            namespace,
            log_to_driver is None or bool(log_to_driver),
            environment,
            config.default_actor_lifetime == "detached",
            tuple(map(os.path.abspath, config.code_search_path)),
            log_format(logging_config),
            warm_imports=check_warm_imports(warm_imports),
        )
        machine.raise_descriptor_limit()
        with contextlib.ExitStack() as teardown:
            if address in (None, "auto") and not local_mode:
                address = os.environ.get("TINYRAY_ADDRESS") or address
            if address in (None, "local"):
                driver = _start(
                    teardown,
                    job,
                    node_options.node_resources(**node),
                    node_options.settings(**limits),
                    bool(local_mode),
                )
            else:
                if given := [name for name, value in (node | limits).items() if value is not None]:
                    raise ValueError(
                        f"for an existing cluster, which address= or TINYRAY_ADDRESS names, "
                        f'{", ".join(given)} must not be provided: address="local" starts a new one'
                    )
                driver = _join(teardown, job, checks.text("address", address))
            environments.upload(driver.core, uploads)
            url = _start_dashboard(teardown, driver, dashboard_port) if include_dashboard else None
            _start_diagnostics(teardown, driver.core)
            _activate(teardown, driver.core, bool(local_mode))
            _session = Session(teardown.pop_all())
            _session.dashboard_url = url
        return _session


def _chosen_engine(name: str | None) -> str:
    name = name or os.environ.get("TINYRAY_ENGINE") or "tinyray"
    if name not in ("tinyray", "ray"):
        raise ValueError(f"engine, like TINYRAY_ENGINE, must be 'tinyray' or 'ray', not {name!r}")
    return name


def _activate(teardown: contextlib.ExitStack, core: CoreWorker, local_mode: bool) -> None:
    from tinyray._api.native import LocalRuntime, NativeRuntime

    teardown.callback(_deactivate)  # for an interrupt that comes before `init` is done
    if local_mode:
        from tinyray._node.local import identity, sharing

        teardown.callback(sharing.forget_shared)
        current.by_thread = lambda: identity.own_worker() or core
    else:
        current.worker = core
    runtime.active = LocalRuntime() if local_mode else NativeRuntime()


def _deactivate() -> None:
    runtime.active = current.worker = current.by_thread = None


def _start(
    teardown: contextlib.ExitStack,
    job: JobOptions,
    node: node_options.NodeSpec,
    settings: Settings,
    local_mode: bool,
) -> Driver:
    from tinyray._process.tree import ProcessTree

    tree = None if local_mode else teardown.enter_context(contextlib.closing(ProcessTree()))
    # Only now, so that the spawner loads trio while this process does.
    from tinyray._node.driver import Driver
    from tinyray._node.embedded import EmbeddedCluster

    if tree:
        cluster = EmbeddedCluster(tree, settings)
    else:
        from tinyray._node.local.cluster import LocalCluster

        cluster = LocalCluster(settings)
    teardown.callback(cluster.close)
    cluster.add_node(*node)
    driver = teardown.enter_context(contextlib.closing(Driver(cluster.loop, cluster.address, job)))
    teardown.callback(cluster.end_workers)  # while the driver is there to show their last output
    teardown.callback(driver.stop_work)
    return driver


def _join(teardown: contextlib.ExitStack, job: JobOptions, address: str) -> Driver:
    from tinyray._node.driver import Driver
    from tinyray._node.registry import find_cluster
    from tinyray._wire.background import Background

    if address.startswith("ray://"):
        raise ValueError('a ray:// address is for Ray: use init(engine="ray", address=...)')
    address = find_cluster(address)
    loop = own_clusters.get(address) or teardown.enter_context(contextlib.closing(Background())).loop
    driver = teardown.enter_context(contextlib.closing(Driver(loop, address, job)))
    teardown.callback(driver.finish_job)
    teardown.callback(driver.stop_work)
    return driver


def _start_diagnostics(teardown: contextlib.ExitStack, core: CoreWorker) -> None:
    import trio

    async def watch() -> None:
        await trio.sleep(_FIRST_LOOK_SECONDS)  # a short job never pays for the import
        from tinyray._observe.starvation import warn_of_starvation

        await warn_of_starvation(core.directory, core.me.job.origin, core.warn)

    core.loop.spawn(watch)
    if core.me.job.log_format:
        from tinyray._worker.log_format import apply

        teardown.callback(apply(core.me.job.log_format, core))


def _start_dashboard(teardown: contextlib.ExitStack, driver: Driver, port: int | None) -> str:
    from tinyray._dashboard import open_dashboard

    url = teardown.enter_context(open_dashboard(driver.core.directory.gcs_address, port))
    print(f"tinyray's dashboard is at {url}", file=sys.stderr)
    return url


def shutdown() -> None:
    """End this job: its tasks, its actors and their workers, and the cluster too if `init` started it."""
    global _session
    if (core := worker.find()) and not core.me.peer.is_driver:
        return  # in local mode, a task would find its driver's session here
    if _simulation and not _simulation.is_driver():
        return
    if is_inside():  # a finalizer, which cannot wait
        _thread.start_new_thread(shutdown, ())
        return
    with _lock:
        if session := _session:
            with session._teardown:
                _session = None
                _deactivate()


@contextlib.contextmanager
def set_aside() -> Iterator[None]:
    """The block finds no session. The one that there was goes on afterwards."""
    global _session
    earlier = _session, runtime.active, current.worker, current.by_thread
    try:
        _session = None
        _deactivate()
        yield
    finally:
        if _session:
            _session._teardown.close()
        _session, runtime.active, current.worker, current.by_thread = earlier


@contextlib.contextmanager
def redirected(simulation: Simulation) -> Iterator[None]:
    """In the block, `init` starts the simulation."""
    global _simulation
    with set_aside():
        try:
            _simulation = simulation
            yield
        finally:
            _simulation = None


def is_initialized() -> bool:
    """Whether this process has a session. In a worker it always has."""
    return runtime.active is not None or worker.find() is not None


def _start_on_first_use() -> None:
    if runtime.active is None and worker.find():  # this process is a worker
        from tinyray._api.native import NativeRuntime

        runtime.active = NativeRuntime()
    elif runtime.active is None:
        init(ignore_reinit_error=True)


def _after_fork() -> None:
    global _lock, _session
    _lock, _session, runtime.active = threading.RLock(), None, None
    own_clusters.clear()


worker.start_session = _start_on_first_use
os.register_at_fork(after_in_child=_after_fork)
atexit.register(shutdown)
