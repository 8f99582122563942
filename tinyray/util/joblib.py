"""A joblib back end, which spreads scikit-learn's work and the like over the cluster."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

try:
    from joblib.parallel import AutoBatchingMixin, ParallelBackendBase, register_parallel_backend
except ModuleNotFoundError as error:
    advice = f"the joblib backend needs {error.name}: in the checkout, pip install '.[joblib]'"
    raise ModuleNotFoundError(advice, name=error.name) from None

from tinyray._api.cluster_info import cluster_resources
from tinyray.util.executor import Executor

__all__ = ["RayBackend", "register_ray"]


class RayBackend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """`n_jobs=-1` stands for all of the cluster's CPUs. `ray_remote_args` are options for the tasks."""

    supports_retrieve_callback = True

    def __init__(self, *args: Any, ray_remote_args: dict[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.ray_remote_args = ray_remote_args
        self._executor: Executor | None = None

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs cannot be 0")
        if n_jobs is None or n_jobs > 0:
            return n_jobs or 1
        return max(1, int(cluster_resources().get("CPU", 0)) + 1 + n_jobs)

    def configure(self, n_jobs: int = 1, parallel: Any = None, **more: Any) -> int:
        self.parallel = parallel
        self._n_jobs = self.effective_n_jobs(n_jobs)
        # `n_jobs` is the limit. If tasks took CPUs, those that wait for joblib could starve them.
        given = more.get("ray_remote_args") or self.ray_remote_args or {}
        self._options = {"num_cpus": 0, "scheduling_strategy": "SPREAD", **given}
        settings = getattr(self, "backend_kwargs", {}) | more
        self._options |= {name: settings[name] for name in ("initializer", "initargs") if name in settings}
        self._executor = Executor(self._n_jobs, **self._options)
        return self._n_jobs

    def submit(self, func: Callable[[], Any], callback: Callable[[Any], None] | None = None) -> Future[Any]:
        assert self._executor is not None
        future = self._executor.submit(func)
        if callback:
            future.add_done_callback(callback)
        return future

    apply_async = submit  # its name before joblib 1.5

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        return out.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        if self._executor:
            self._executor.shutdown(wait=False, cancel_futures=True)
            self._executor._dispatcher.join()  # but not for the callbacks, which may be reading slow input
        self._executor = Executor(self._n_jobs, **self._options) if ensure_ready else None

    def terminate(self) -> None:
        self.abort_everything(ensure_ready=False)
        self.reset_batch_stats()


def register_ray() -> None:
    """Add the back end, so that `joblib.parallel_config(backend="ray")` selects it. So does "tinyray"."""
    for name in ("ray", "tinyray"):
        register_parallel_backend(name, RayBackend)
