"""The test helpers that Ray ships, on which the suites of Ray and of its libraries lean."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import os
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from typing import Any

import tinyray
from tinyray._compat.alias.state import actors
from tinyray._compat.alias.utils import find_free_port
from tinyray._process import procfs
from tinyray.cluster_utils import Cluster, Node

_DRIVER_SECONDS = 300

chdir = contextlib.chdir
get_current_unused_port = find_free_port


class RayTestTimeoutException(Exception):
    pass


@tinyray.remote(num_cpus=0)
class SignalActor:
    def __init__(self) -> None:
        self._sent = asyncio.Event()
        self._waiting = 0

    def send(self, clear: bool = False) -> None:
        self._sent.set()
        if clear:
            self._sent.clear()

    async def wait(self, should_wait: bool = True) -> None:
        if should_wait:
            self._waiting += 1
            await self._sent.wait()
            self._waiting -= 1

    async def cur_num_waiters(self) -> int:
        return self._waiting


@tinyray.remote(num_cpus=0)
class Semaphore:
    def __init__(self, value: int = 1) -> None:
        self._permits = asyncio.Semaphore(value)

    async def acquire(self) -> None:
        await self._permits.acquire()

    async def release(self) -> None:
        self._permits.release()

    async def locked(self) -> bool:
        return self._permits.locked()


def _not_met(timeout: float, last_error: str) -> RuntimeError:
    return RuntimeError(f"the condition was still false after {timeout} s\n{last_error}".rstrip())


def wait_for_condition(
    condition_predictor: Callable[..., Any],
    timeout: float = 10,
    retry_interval_ms: float = 100,
    raise_exceptions: bool = False,
    **kwargs: Any,
) -> None:
    deadline, last_error = time.monotonic() + timeout, ""
    while time.monotonic() <= deadline:
        try:
            if condition_predictor(**kwargs):
                return
        except Exception:
            if raise_exceptions:
                raise
            last_error = traceback.format_exc()
        time.sleep(retry_interval_ms / 1000)
    raise _not_met(timeout, last_error)


async def async_wait_for_condition(
    condition_predictor: Callable[..., Any],
    timeout: float = 10,
    retry_interval_ms: float = 100,
    **kwargs: Any,
) -> None:
    deadline, last_error = time.monotonic() + timeout, ""
    while time.monotonic() <= deadline:
        try:
            answer = condition_predictor(**kwargs)
            if await answer if inspect.isawaitable(answer) else answer:
                return
        except Exception:
            last_error = traceback.format_exc()
        await asyncio.sleep(retry_interval_ms / 1000)
    raise _not_met(timeout, last_error)


def wait_for_assertion(assertion_predictor: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    """It passes once it no longer raises: the list makes any result true."""
    wait_for_condition(lambda **given: [assertion_predictor(**given)], *args, **kwargs)


def _pid_alive(pid: int) -> bool:
    return procfs.start_time(pid) is not None


def wait_for_pid_to_exit(pid: int, timeout: float = 20) -> None:
    try:
        wait_for_condition(lambda: not _pid_alive(pid), timeout, retry_interval_ms=10)
    except RuntimeError:
        raise TimeoutError(f"process {pid} was still running after {timeout} s") from None


def kill_actor_and_wait_for_failure(actor: Any, timeout: float = 10, retry_interval_ms: float = 100) -> None:
    tinyray.kill(actor, wait=True)


def _run_driver(script: str, env: dict[str, str] | None, encode: str, timeout: float, stderr: int) -> Any:
    with _start_driver(env, stderr) as driver:
        try:
            outputs = driver.communicate(script.encode(encode), timeout)
        finally:
            driver.kill()
    texts = tuple((output or b"").decode(encode) for output in outputs)
    if driver.returncode:
        print(*texts, file=sys.stderr)
        raise subprocess.CalledProcessError(driver.returncode, driver.args, *outputs)
    return texts


def _start_driver(
    env: dict[str, str] | None, stderr: int, arguments: Iterable[str] = ("-",)
) -> subprocess.Popen[bytes]:
    if env is not None:  # it must still find the alias
        env = {**env, "PYTHONPATH": os.pathsep.join([os.environ["PYTHONPATH"], env.get("PYTHONPATH", "")])}
    pipe = subprocess.PIPE
    return subprocess.Popen([sys.executable, *arguments], stdin=pipe, stdout=pipe, stderr=stderr, env=env)


def run_string_as_driver(
    driver_script: str, env: Any = None, encode: str = "utf-8", timeout: float = _DRIVER_SECONDS
) -> Any:
    return _run_driver(driver_script, env, encode, timeout, subprocess.STDOUT)[0]


def run_string_as_driver_stdout_stderr(
    driver_script: str, env: Any = None, encode: str = "utf-8", timeout: float = _DRIVER_SECONDS
) -> Any:
    return _run_driver(driver_script, env, encode, timeout, subprocess.PIPE)


def run_string_as_driver_nonblocking(driver_script: str, env: Any = None) -> subprocess.Popen[bytes]:
    return _start_driver(env, subprocess.PIPE, ("-c", driver_script))


def put_object(obj: object, use_ray_put: bool) -> Any:
    return tinyray.put(obj) if use_ray_put else tinyray.remote(lambda value: value).remote(obj)


def same_elements(elems_a: Iterable[Any], elems_b: Iterable[Any]) -> bool:
    a, b = list(elems_a), list(elems_b)
    return all(item in b for item in a) and all(item in a for item in b)


def is_named_tuple(cls: type) -> bool:
    return cls.__bases__ == (tuple,) and isinstance(getattr(cls, "_fields", None), tuple)


def generate_system_config_map(**kwargs: Any) -> dict[str, Any]:
    return {"_system_config": kwargs}


def get_non_head_nodes(cluster: Cluster) -> list[Node]:
    return list(cluster.worker_nodes)


def get_other_nodes(cluster: Cluster, exclude_head: bool = False) -> list[Node]:
    ours = tinyray.get_runtime_context().get_node_id()
    nodes = get_non_head_nodes(cluster) if exclude_head else cluster.list_all_nodes()
    return [node for node in nodes if node.node_id != ours]


def get_actor_node_id(actor_handle: Any) -> Any:
    return tinyray.get(
        actor_handle.__ray_call__.remote(lambda _: tinyray.get_runtime_context().get_node_id())
    )


def no_resource_leaks_excluding_node_resources() -> bool:
    free = tinyray.available_resources()
    return all(
        free.get(name) == all_ for name, all_ in tinyray.cluster_resources().items() if "node" not in name
    )


def client_test_enabled() -> bool:
    """Ray's suites ask which of their special set-ups is on. None is."""
    return False


external_redis_test_enabled = rocksdb_gcs_test_enabled = client_test_enabled
persistent_gcs_test_enabled = sandbox_test_enabled = client_test_enabled


def redis_replicas() -> int:
    return 1


def reset_auth_token_state() -> None:
    """No token is cached."""


def clear_auth_token_sources(remove_default: bool = False) -> None:
    """Ray's token is never read."""


authentication_env_guard = contextlib.nullcontext


def is_placement_group_removed(pg: Any) -> bool:
    return tinyray.util.placement_group_table(pg).get("state") == "REMOVED"


def placement_group_assert_no_leak(pgs_created: Iterable[Any]) -> None:
    for group in pgs_created:
        tinyray.util.remove_placement_group(group)
        wait_for_condition(is_placement_group_removed, pg=group)
    wait_for_condition(no_resource_leaks_excluding_node_resources)


def wait_for_num_actors(num_actors: int, state: str | None = None, timeout: float = 10) -> None:
    wait_for_condition(lambda: len(actors(actor_state_name=state)) >= num_actors, timeout)
