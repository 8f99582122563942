"""A Dask scheduler whose tasks are tinyray's. Dask itself is imported on first use."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from tinyray._api import checks

__all__ = ["disable_dask_on_ray", "enable_dask_on_ray", "ray_dask_get", "ray_dask_get_sync"]

_SHUFFLE_METHOD = "dataframe.shuffle.method"


def ray_dask_get(
    dsk: Any,
    keys: Any,
    *,
    ray_remote_args: dict[str, Any] | None = None,
    ray_persist: bool = False,
    num_workers: int | None = None,
    callbacks: Any = None,
    **_for_other_schedulers: Any,
) -> Any:
    """Compute `keys` of a Dask graph. Pass it to `compute` or `persist` as `scheduler`.

    `ray_remote_args` are options for every task, and `num_workers` bounds how many are under way at once.
    With `ray_persist`, the results stay in the cluster, and refs to them are returned.
    """
    _dask()
    from tinyray.util._dask_graph import GraphRun

    if num_workers is not None:
        checks.whole("num_workers", num_workers, least=1)
    return GraphRun(dsk, keys, ray_remote_args or {}, num_workers).compute(callbacks, as_refs=ray_persist)


def ray_dask_get_sync(dsk: Any, keys: Any, **options: Any) -> Any:
    """As `ray_dask_get`, one task at a time."""
    options["num_workers"] = 1
    return ray_dask_get(dsk, keys, **options)


def enable_dask_on_ray(shuffle: str | None = "tasks", use_shuffle_optimization: bool | None = True) -> Any:
    """Make `ray_dask_get` Dask's default scheduler: for good, or for a `with` block around this call.

    Dask's own choice of `shuffle` uses a local disk, which hosts do not share. The other argument is Ray's,
    and has no effect.
    """
    return _dask().config.set({"scheduler": ray_dask_get, _SHUFFLE_METHOD: shuffle})


def disable_dask_on_ray() -> Any:
    """Give Dask its own defaults back."""
    return _dask().config.set({"scheduler": None, _SHUFFLE_METHOD: None})


def _dask() -> ModuleType:
    try:
        import dask
    except ModuleNotFoundError as error:
        advice = f"Dask on tinyray needs {error.name}: in the checkout, pip install '.[dask]'"
        raise ModuleNotFoundError(advice, name=error.name) from None
    module: ModuleType = dask
    return module
