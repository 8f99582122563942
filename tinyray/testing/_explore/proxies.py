"""The generators, actor handles and contexts that the simulation gives out."""

from __future__ import annotations

import functools
from typing import Any

from tinyray._api import options as opts
from tinyray._api import runtime
from tinyray._api.handles import ActorHandle, ActorMethod, check_group
from tinyray._api.runtime_context import RuntimeContext
from tinyray._api.runtime_env import RuntimeEnv
from tinyray._api.signatures import Signature
from tinyray._core_worker.generator import ObjectRefGenerator
from tinyray._model.resources import UNIT, to_quantities
from tinyray.testing._explore.activities import Process
from tinyray.testing._explore.objects import SimulatedRef
from tinyray.testing._explore.trace import Labelled
from tinyray.testing._explore.work import Actor, Call, current_call

_signature = functools.lru_cache(maxsize=1024)(Signature)


class SimulatedGenerator(ObjectRefGenerator):
    def __init__(self, call: Call, done: SimulatedRef) -> None:
        assert call.stream is not None
        self._call, self._stream, self._done = call, call.stream, done
        self._engine = done._worker.engine

    def _is_ready(self) -> bool:
        return bool(self._stream.unread) or self._call.is_settled

    def _take(self, end: type[Exception]) -> SimulatedRef:
        if not self._stream.unread:
            raise end
        self._stream.consumed += 1
        return self._stream.unread.pop(0)

    def __next__(self) -> SimulatedRef:
        self._engine.block(self._is_ready, None, lambda: f"an item of {self._call.label}")
        return self._take(StopIteration)

    async def __anext__(self) -> SimulatedRef:
        while not self._is_ready():
            await self._engine.until(self._is_ready, lambda: f"an item of {self._call.label}")
        return self._take(StopAsyncIteration)

    def next_ready(self) -> bool:
        self._engine.checkpoint()
        return bool(self._stream.unread)

    def is_finished(self) -> bool:
        self._engine.checkpoint()
        return self._call.is_settled and not self._stream.unread

    def __del__(self) -> None:
        self._stream.unread.clear()


class SimulatedHandle(ActorHandle[Any], Labelled):
    _actor_ref: SimulatedRef

    def __init__(self, ref: SimulatedRef) -> None:
        self._actor_ref = ref
        self._actor_interface = _actor_of(ref).pickled_interface

    def __getattr__(self, name: str) -> Any:
        methods = _actor_of(self._actor_ref).interface.methods
        if name not in methods:
            return super().__getattr__(name)
        return SimulatedMethod(self._actor_ref, name, methods[name][1])

    def __reduce__(self) -> tuple[Any, ...]:
        return SimulatedHandle, (self._actor_ref,)

    def __hash__(self) -> int:
        return hash(self._actor_ref)

    def _label(self) -> str:
        return _actor_of(self._actor_ref).label


class SimulatedMethod(ActorMethod):
    _ref: SimulatedRef

    def __init__(self, ref: SimulatedRef, name: str, options: opts.Options) -> None:
        super().__init__(ref, _actor_of(ref).pickled_interface, name, options)

    def options(self, **options: Any) -> ActorMethod:
        return SimulatedMethod(self._ref, self._name, super().options(**options)._options)

    def remote(self, /, *args: Any, **kwargs: Any) -> Any:
        self._ref._worker.check_usable(self._ref)
        actor = _actor_of(self._ref)
        interface = actor.interface
        label = f"{interface.class_name}.{self._name}"
        check_group(label, self._options.get("concurrency_group", ""), interface.concurrency_groups)
        _signature(label, interface.methods[self._name][0]).check(args, kwargs)
        return self._ref._worker.engine.call_method(actor, self._name, self._options, args, kwargs)


def _actor_of(ref: SimulatedRef) -> Actor:
    actor: Actor = ref._object.source
    return actor


class SimulatedContext(RuntimeContext):
    @property
    def _engine(self) -> Any:
        return runtime.get()

    @property
    def _process(self) -> Process:
        process: Process = self._engine.scheduler.current.process
        return process

    @property
    def _actor(self) -> Actor | None:
        return work if isinstance(work := self._process.work, Actor) else None

    @property
    def _node(self) -> Any:
        return (self._process.work and self._process.work.node) or self._engine.cluster.nodes.all[0]

    def get_job_id(self) -> str:
        return "01000000"

    def get_node_id(self) -> str:
        return str(self._node.id)

    def get_worker_id(self) -> str:
        return f"{self._process.pid:032x}"

    def get_task_id(self) -> str | None:
        call = current_call.get()
        return f"{call.key % 2**64:032x}" if call else self.get_actor_id()

    def get_task_name(self) -> str | None:
        if call := current_call.get():
            return call.name
        return f"{self._actor.interface.class_name}.__init__" if self._actor else None

    def get_task_function_name(self) -> str | None:
        if call := current_call.get():
            return call.full_name
        return f"{self._actor.interface.module}.{self.get_task_name()}" if self._actor else None

    def is_canceled(self) -> bool:
        if self._process.work is None:
            raise RuntimeError("a driver has no call to cancel: is_canceled() is for tasks and actors")
        if self._actor and self._actor.backend:
            raise RuntimeError("is_canceled() is not supported in an async actor")
        self._engine.checkpoint()
        call = current_call.get()
        return call is not None and call.is_cancelled

    def get_session_name(self) -> str:
        return "session_explore"

    def get_placement_group_id(self) -> str | None:
        return None

    def get_node_labels(self) -> dict[str, str]:
        return dict(self._node.labels)

    def get_actor_id(self) -> str | None:
        return self._actor.handle_object.id.hex() if self._actor else None

    def get_actor_name(self) -> str | None:
        return self._actor.options.get("name", "") if self._actor else None

    def get_assigned_resources(self) -> dict[str, float]:
        return to_quantities(self._process.work.demand.shape) if self._process.work else {}

    def get_accelerator_ids(self) -> dict[str, list[str]]:
        amount = dict(self._process.work.demand.shape).get("GPU", 0) if self._process.work else 0
        return {"GPU": [str(index) for index in range(-(-amount // UNIT))]}

    @property
    def namespace(self) -> str:
        return str(self._engine.namespace)

    @property
    def runtime_env(self) -> RuntimeEnv:
        variables = self._process.variables or self._engine.cluster.variables
        return RuntimeEnv(env_vars=dict(variables)) if variables else RuntimeEnv()

    @property
    def should_capture_child_tasks_in_placement_group(self) -> bool:
        return False

    @property
    def gcs_address(self) -> str:
        return str(self._engine.whereabouts().address)

    @property
    def was_current_actor_reconstructed(self) -> bool:
        return bool(self._actor and self._actor.attempt)

    @property
    def current_actor(self) -> ActorHandle[Any]:
        if self._actor is None:
            raise RuntimeError("this code runs outside any actor, so there is no current_actor")
        return SimulatedHandle(self._actor.handle_object.uncounted_ref())
