"""`@remote`, with or without options."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar, overload

from tinyray._api.actors import ActorClass, make_actor_class
from tinyray._api.functions import RemoteFunction, make_remote
from tinyray._api.typed import Typed

P = ParamSpec("P")
R = TypeVar("R")


class _Decorator(Protocol):
    @overload
    def __call__(self, target: type[Typed], /) -> type[Typed]: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(self, target: type[R], /) -> ActorClass[R]: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(self, target: Callable[P, R], /) -> RemoteFunction[P, R]: ...


@overload
def remote(target: type[Typed], /) -> type[Typed]: ...  # type: ignore[overload-overlap]


@overload
def remote(target: type[R], /) -> ActorClass[R]: ...  # type: ignore[overload-overlap]


@overload
def remote(target: Callable[P, R], /) -> RemoteFunction[P, R]: ...


@overload
def remote(*, num_returns: int, **options: Any) -> Callable[[Callable[P, Any]], RemoteFunction[P, Any]]: ...


@overload
def remote(**options: Any) -> _Decorator: ...


def remote(*targets: Any, **options: Any) -> Any:
    """Make a function into a remote function, or a class into an actor class.

    Options go in `@remote(...)`, or in `.options(...)` for some calls only. `None` stands for the default.

    | for tasks and actors | meaning | default |
    | --- | --- | --- |
    | `num_cpus` | CPUs to reserve | 1 for a task; 0 for an actor, or 1 if it names another resource |
    | `num_gpus` | GPUs to reserve; sets `CUDA_VISIBLE_DEVICES` | none |
    | `memory`, `resources` | bytes and other resources to reserve; they limit nothing | none |
    | `max_memory` | bytes past which the work fails with `OutOfMemoryError` | no limit |
    | `runtime_env` | variables, files and packages | those of the work that starts it |
    | `scheduling_strategy` | `"SPREAD"`, or one of `util.scheduling_strategies` | `"DEFAULT"` |
    | `label_selector`, `fallback_strategy`, `accelerator_type` | which nodes will do | any |

    `placement_group`, `placement_group_bundle_index` and `placement_group_capture_child_tasks` are the
    deprecated form of `PlacementGroupSchedulingStrategy`.

    | for tasks | meaning | default |
    | --- | --- | --- |
    | `name` | what logs and tools call it | the function's name |
    | `timeout` | seconds that one attempt may run, before `TaskTimeoutError` | no limit |
    | `max_retries` | how often it is run again after a crash; -1 for no limit | 3 |
    | `retry_exceptions` | `True`, or a list of classes: retry these errors too | `False` |
    | `num_returns` | how many refs; or `"streaming"`, `"dynamic"` | 1, or `"streaming"` for a generator |
    | `_generator_backpressure_num_objects` | how many unread items pause a generator | -1, for no limit |
    | `max_calls` | runs until its worker exits; only in `@remote` | no limit; 1 with GPUs or `max_memory` |

    | for actors | meaning | default |
    | --- | --- | --- |
    | `name`, `namespace` | where `get_actor` finds it | no name; the job's namespace |
    | `get_if_exists` | take the live actor of that name, if there is one | `False` |
    | `lifetime` | `"detached"` outlives its handles and its job | `"non_detached"` |
    | `max_restarts` | how often it is started again after a crash; -1 for no limit | 0 |
    | `max_task_retries` | how often a lost call is sent again; -1 for no limit | 0 |
    | `max_concurrency` | how many calls run at once | 1, or 1,000 for an async actor |
    | `concurrency_groups` | more such limits, as in `{"io": 2}`; only in `@remote` | none |
    | `max_pending_calls` | how many unfinished calls one caller may have | -1, for no limit |
    | `allow_out_of_order_execution` | calls may pass one that awaits an argument | if threaded or async |
    | `async_backend` | `"asyncio"` or `"trio"`, for an async actor | `"asyncio"` |
    """

    def decorate(target: Any) -> Any:
        if isinstance(target, RemoteFunction | ActorClass):
            raise TypeError("this is remote already: use its .options() to change options")
        if isinstance(target, type):
            return make_actor_class(target, options)
        if callable(target):
            return make_remote(target, options)
        raise TypeError(f"@remote goes on a function or a class, not on {target!r}; options are keywords")

    if len(targets) > 1 or (targets and options):
        raise TypeError("write @remote, or @remote(num_cpus=1, ...) with only keyword options")
    return decorate(targets[0]) if targets else decorate
