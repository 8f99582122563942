"""Messages to a worker."""

from tinyray._model.specs import ActorSpec, Arguments
from tinyray._wire.calls import LeaseTerms
from tinyray._wire.messages.request import Request


class ConstructActor(Request[str | None]):
    """The reply is the traceback, if the constructor raised."""

    spec: ActorSpec
    incarnation: int
    arguments: Arguments
    terms: LeaseTerms


class KillActor(Request[None]):
    """Run the exit hooks and exit."""


class OfferRetirement(Request[bool]):
    """The reply is True if nothing would be lost with this worker."""


class CancelTask(Request[bool]):
    """The reply is True if the task is running. If it is not, it never will."""

    task_id: bytes
    recursive: bool
