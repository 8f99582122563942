"""Messages to the GCS, about actors."""

from tinyray._model.death import Cause
from tinyray._model.specs import ActorSpec, ActorView, Arguments
from tinyray._wire.messages.request import Request


class RegisterActor(Request[None]):
    spec: ActorSpec
    arguments: Arguments | None  # None while some are still being computed


class SupplyArguments(Request[None]):
    actor_id: str
    arguments: Arguments


class FindActor(Request[ActorSpec | None]):
    namespace: str
    name: str


class AwaitActorChange(Request[ActorView]):
    actor_id: str
    version: int


class DestroyActor(Request[int]):
    """The reply is the first incarnation that the order does not touch."""

    order_id: str
    actor_id: str
    cause: Cause
    grace_seconds: float
    final: bool = True
    asker_pid: int | None = None


class AwaitActorExit(Request[None]):
    """Every incarnation before this one is gone."""

    actor_id: str
    incarnation: int
