"""Messages to a raylet, about workers."""

from tinyray._model.death import Cause, Death
from tinyray._model.members import Peer
from tinyray._model.specs import ActorSpec, Arguments
from tinyray._wire.messages.request import Request


class RegisterDriver(Request[None]):
    driver: Peer
    silence_seconds: float | None = None  # that a driver on another host is allowed


class RegisterWorker(Request[None]):
    worker: Peer


class ReportFailedSetup(Request[None]):
    """Sent in place of `RegisterWorker`."""

    worker_id: str
    reason: str


class ReportWorker(Request[None]):
    worker_id: str
    sequence: int
    blocked: bool
    retired: bool


class AnnounceExit(Request[None]):
    worker_id: str


class StartActor(Request[str | Death | None]):
    """Answered when the constructor has returned or raised, or the worker has died."""

    worker_id: str
    spec: ActorSpec
    incarnation: int
    arguments: Arguments


class KillLocalActor(Request[Death]):
    """Answered when the process has been reaped."""

    worker_id: str
    actor_id: str
    incarnation: int
    cause: Cause
    grace_seconds: float


class AwaitDeadlineArmed(Request[None]):
    worker_id: str
    grace_seconds: float


class AwaitWorkerExit(Request[Death]):
    worker_id: str


class StopJob(Request[None]):
    job_id: str


class EndOrphans(Request[tuple[str, ...]]):
    """The reply names the workers that were running tasks for this dead one, once they are gone."""

    worker_id: str
