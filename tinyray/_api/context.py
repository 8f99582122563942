"""Tells code where it is running."""

from __future__ import annotations

from typing import Any

from tinyray._api import engines, session
from tinyray._api.environments import describe
from tinyray._api.handles import ActorHandle, read_interface
from tinyray._api.runtime_env import RuntimeEnv
from tinyray._model.members import NOBODY
from tinyray._model.resources import to_quantities
from tinyray._wire import messages as m


class RuntimeContext:
    """Ids are hex strings. What does not apply, such as a driver's task id, is None."""

    def get_job_id(self) -> str:
        return session.client().job.origin

    def get_node_id(self) -> str:
        return session.client().node.ref.id

    def get_worker_id(self) -> str:
        return session.client().peer.id

    def get_task_id(self) -> str | None:
        """In an actor, what runs outside its calls counts as part of the constructor."""
        client = session.client()
        if call := client.families.running_call():
            return call.task_id.hex()
        return client.actor[0].id if client.actor else None

    def get_task_name(self) -> str | None:
        client = session.client()
        if call := client.families.running_call():
            return call.spec.name
        return f"{client.actor[0].class_name}.__init__" if client.actor else None

    def get_task_function_name(self) -> str | None:
        """Such as `module.Class.method`, whatever the call's `name`."""
        client = session.client()
        if call := client.families.running_call():
            return call.spec.full_name
        return client.actor and f"{read_interface(client.actor[0].interface).module}.{self.get_task_name()}"

    def is_canceled(self) -> bool:
        """How the method of a sync actor, which `cancel` does not interrupt, can find out."""
        client = session.client()
        if client.peer.is_driver:
            raise RuntimeError("is_canceled() is only available in a task or an actor, not in a driver")
        if client.actor and client.actor[0].async_backend:
            raise RuntimeError(
                "is_canceled() is not supported in an async actor, whose calls are interrupted"
            )
        call = client.families.running_call()
        return call is not None and call.cancelled

    def get_session_name(self) -> str:
        """The same for every job of a cluster, and another for each cluster."""
        return f"session_{session.client().request(m.GetCluster()).id}"

    def get_temp_dir(self) -> str:
        import tempfile

        return tempfile.gettempdir()

    def get_placement_group_id(self) -> str | None:
        terms = session.client().terms
        return terms.group.id if terms and terms.group else None

    def get_node_labels(self) -> dict[str, str]:
        return dict(session.client().node.labels)

    def get_runtime_env_string(self) -> str:
        return self.runtime_env.serialize()

    def get_actor_id(self) -> str | None:
        actor = session.client().actor
        return actor[0].id if actor else None

    def get_actor_name(self) -> str | None:
        actor = session.client().actor
        return (actor[0].name or "") if actor else None

    def get_assigned_resources(self) -> dict[str, float]:
        terms = session.client().terms
        return to_quantities(terms.shape) if terms else {}

    def get_accelerator_ids(self) -> dict[str, list[str]]:
        return {"GPU": [str(gpu) for gpu in get_gpu_ids()]}

    @property
    def namespace(self) -> str:
        return session.client().job.namespace

    @property
    def runtime_env(self) -> RuntimeEnv:
        return describe(session.client().job.environment)

    @property
    def should_capture_child_tasks_in_placement_group(self) -> bool:
        terms = session.client().terms
        return bool(terms and terms.group and terms.group.captures)

    @property
    def gcs_address(self) -> str:
        return session.client().directory.gcs_address

    @property
    def was_current_actor_reconstructed(self) -> bool:
        actor = session.client().actor
        return actor is not None and actor[1] > 0

    @property
    def current_actor(self) -> ActorHandle[Any]:
        """A handle that does not keep the actor alive, or an actor that stored it would never end."""
        client = session.client()
        if client.actor is None:
            raise RuntimeError("current_actor is only available in an actor")
        spec = client.actor[0]
        with client.guard:
            return ActorHandle(client.ownership.adopt((bytes.fromhex(spec.id), NOBODY)), spec.interface)


@engines.forwarded()
def get_runtime_context() -> RuntimeContext:
    session.client()
    return RuntimeContext()


@engines.forwarded()
def get_gpu_ids() -> list[int]:
    """The GPUs that this task or actor was given, numbered within its node."""
    terms = session.client().terms
    return list(terms.gpu_ids) if terms else []
