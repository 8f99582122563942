"""`RuntimeContext`, as the native engine answers it. The other engines subclass it."""

from __future__ import annotations

from typing import Any

from tinyray._api import worker
from tinyray._api.environments import describe
from tinyray._api.handles import ActorHandle, read_interface
from tinyray._api.runtime_env import RuntimeEnv
from tinyray._model.members import NOBODY
from tinyray._model.resources import to_quantities
from tinyray._process import gpu
from tinyray._wire import messages as m


class RuntimeContext:
    """What `get_runtime_context()` returns.

    Ids are hex strings. What does not apply, such as a driver's task id, is None.
    """

    def get_job_id(self) -> str:
        return worker.require().me.job.origin

    def get_node_id(self) -> str:
        return worker.require().me.node.ref.id

    def get_worker_id(self) -> str:
        return worker.require().me.peer.id

    def get_task_id(self) -> str | None:
        """In an actor, what runs outside its calls counts as part of the constructor."""
        core = worker.require()
        if call := core.scopes.running_call():
            return call.task_id.hex()
        return core.me.actor[0].id if core.me.actor else None

    def get_task_name(self) -> str | None:
        core = worker.require()
        if call := core.scopes.running_call():
            return call.spec.name
        return f"{core.me.actor[0].class_name}.__init__" if core.me.actor else None

    def get_task_function_name(self) -> str | None:
        """Such as `module.Class.method`, whatever the call's `name`."""
        core = worker.require()
        if call := core.scopes.running_call():
            return call.spec.full_name
        return core.me.actor and f"{read_interface(core.me.actor[0].interface).module}.{self.get_task_name()}"

    def is_canceled(self) -> bool:
        """How the method of a sync actor, which `cancel` does not interrupt, can find out."""
        core = worker.require()
        if core.me.peer.is_driver:
            raise RuntimeError("a driver has no call to cancel: is_canceled() is for tasks and actors")
        if core.me.actor and core.me.actor[0].async_backend:
            raise RuntimeError(
                "a cancel interrupts the calls of an async actor, so is_canceled() is not supported there"
            )
        call = core.scopes.running_call()
        return call is not None and call.cancelled

    def get_session_name(self) -> str:
        """The same for every job of a cluster, and another for each cluster."""
        return f"session_{worker.require().request(m.GetCluster()).id}"

    def get_temp_dir(self) -> str:
        import tempfile

        return tempfile.gettempdir()

    def get_placement_group_id(self) -> str | None:
        terms = worker.require().me.terms
        return terms.group.id if terms and terms.group else None

    def get_node_labels(self) -> dict[str, str]:
        return dict(worker.require().me.node.labels)

    def get_runtime_env_string(self) -> str:
        return self.runtime_env.serialize()

    def get_actor_id(self) -> str | None:
        actor = worker.require().me.actor
        return actor[0].id if actor else None

    def get_actor_name(self) -> str | None:
        actor = worker.require().me.actor
        return (actor[0].name or "") if actor else None

    def get_assigned_resources(self) -> dict[str, float]:
        terms = worker.require().me.terms
        return to_quantities(terms.shape) if terms else {}

    def get_accelerator_ids(self) -> dict[str, list[str]]:
        return {"GPU": [str(gpu) for gpu in own_gpu_ids()]}

    @property
    def namespace(self) -> str:
        return worker.require().me.job.namespace

    @property
    def runtime_env(self) -> RuntimeEnv:
        return describe(worker.require().me.job.environment)

    @property
    def should_capture_child_tasks_in_placement_group(self) -> bool:
        terms = worker.require().me.terms
        return bool(terms and terms.group and terms.group.captures)

    @property
    def gcs_address(self) -> str:
        return worker.require().directory.gcs_address

    @property
    def was_current_actor_reconstructed(self) -> bool:
        actor = worker.require().me.actor
        return actor is not None and actor[1] > 0

    @property
    def current_actor(self) -> ActorHandle[Any]:
        """A handle that does not keep the actor alive, or an actor that stored it would never end."""
        core = worker.require()
        if core.me.actor is None:
            raise RuntimeError("this code runs outside any actor, so there is no current_actor")
        spec = core.me.actor[0]
        return ActorHandle(core.adopt((bytes.fromhex(spec.id), NOBODY)), spec.interface)


def own_gpu_ids() -> list[Any]:
    me = worker.require().me
    names = gpu.names_of(me.terms.gpu_ids if me.terms else (), me.node, me.job.environment)
    return [int(name) if name.isdigit() else name for name in names]
