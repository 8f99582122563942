"""`@serve.multiplexed`: each replica keeps the models that it used last, and routers learn which."""

from __future__ import annotations

import asyncio
import functools
import inspect
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from tinyray._annotations import signature_of
from tinyray.serve._checks import check_text, check_whole
from tinyray.serve._context import (
    ReplicaContext,
    current_replica,
    current_request,
    get_multiplexed_model_id,
    shared_context,
)
from tinyray.serve._handler import finalize
from tinyray.serve._waiting import spawn

_caches: weakref.WeakSet[_Cache] = weakref.WeakSet()


class _Entry:
    def __init__(self, loading: asyncio.Task[Any]) -> None:
        self.loading = loading
        self.users = 0  # requests that were given it and have not ended
        self.is_evicted = False

    def release(self) -> None:
        self.users -= 1
        if self.is_evicted and not self.users:
            spawn(self.unload())

    async def unload(self) -> None:
        await asyncio.wait([self.loading])
        if not self.loading.cancelled() and not self.loading.exception():
            await finalize(self.loading.result())


class _Cache:
    def __init__(self, load: Callable[[str], Any], capacity: int) -> None:
        self.replica = current_replica()
        self.entries: OrderedDict[str, _Entry] = OrderedDict()  # the least recently used comes first
        self._load = load
        self._capacity = capacity
        _caches.add(self)

    async def get(self, model_id: str) -> Any:
        if (entry := self.entries.get(model_id)) is None:
            loading = asyncio.create_task(
                self._replace(self._evict(), model_id), context=shared_context(model_id)
            )
            entry = self.entries[model_id] = _Entry(loading)
        self.entries.move_to_end(model_id)
        request = current_request.get()
        entry.users += 1
        try:
            return await asyncio.shield(entry.loading)
        finally:
            if request and request.on_end is not None:
                request.on_end.append(entry.release)
            else:
                entry.release()

    def _evict(self) -> _Entry | None:
        """Make room. A model that is in use is unloaded when its last request has ended."""
        if self._capacity == -1 or len(self.entries) < self._capacity:
            return None
        idle = (model_id for model_id, entry in self.entries.items() if not entry.users)
        entry = self.entries.pop(next(idle, next(iter(self.entries))))
        entry.is_evicted = True
        return None if entry.users else entry

    async def _replace(self, evicted: _Entry | None, model_id: str) -> Any:
        try:
            if evicted:
                await evicted.unload()
                del evicted  # so that its memory is free for the next
            return await self._load(model_id)
        except BaseException:
            if (entry := self.entries.get(model_id)) and entry.loading is asyncio.current_task():
                del self.entries[model_id]  # the next request tries again
            raise


class _Loader:
    """One decorated function, with a cache for each instance."""

    def __init__(self, load: Callable[..., Any], capacity: int) -> None:
        self._load = load
        self._capacity = capacity
        self._caches: dict[int, _Cache] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_caches": {}}

    async def get(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        signature = signature_of(self._load)
        given = signature.bind_partial(*args, **kwargs).args
        own = given[:1] if len(signature.parameters) == 2 else ()
        model_id = given[-1] if len(given) > len(own) else get_multiplexed_model_id()
        if model_id == "":
            raise ValueError(
                "the request names no model: send the header serve_multiplexed_model_id, "
                "or use handle.options(multiplexed_model_id=...)"
            )
        check_text("a model's id", model_id)
        key = id(own[0] if own else current_replica())
        if key not in self._caches:
            self._caches[key] = _Cache(functools.partial(self._load, *own), self._capacity)
        return await self._caches[key].get(model_id)


def models_of(replica: ReplicaContext) -> list[str]:
    return [model_id for cache in _caches if cache.replica is replica for model_id in cache.entries]


async def unload_models(replica: ReplicaContext) -> None:
    for cache in [cache for cache in _caches if cache.replica is replica]:
        while cache.entries:
            entry = cache.entries.popitem()[1]
            entry.loading.cancel()
            await entry.unload()


def multiplexed(func: Callable[..., Any] | None = None, max_num_models_per_replica: int = 3) -> Any:
    """Cache what an `async def` loads for each model id. An evicted model's `__del__` is called."""
    if max_num_models_per_replica != -1:
        check_whole("max_num_models_per_replica", max_num_models_per_replica, 1)

    def decorate(load: Callable[..., Any]) -> Any:
        if not inspect.iscoroutinefunction(load):
            raise TypeError(f"@serve.multiplexed goes on an `async def`, not on {load!r}")
        names = list(signature_of(load).parameters)
        is_in_class = load.__qualname__.split(".")[-2:-1] not in ([], ["<locals>"])
        is_method = names[:1] in (["self"], ["cls"]) or (is_in_class and len(names) > 1)
        if len(names) != is_method + 1:
            raise TypeError(f"{load.__name__} must take one argument, the model's id")
        loader = _Loader(load, max_num_models_per_replica)

        @functools.wraps(load)
        async def get(*args: Any, **kwargs: Any) -> Any:
            return await loader.get(args, kwargs)

        return get

    return decorate if func is None else decorate(func)
