"""Messages that let one head follow another."""

from tinyray._model.record import Record
from tinyray._wire.messages.request import Request


class HeadId(Record):
    cluster_id: str  # it outlives every head
    session_id: str
    epoch: int


class Reconcile(Request[tuple[str, ...]]):
    """To a raylet, which replies with its jobs: of earlier heads' actors, keep only these workers."""

    head: HeadId
    worker_ids: tuple[str, ...]


class AwaitStorageOutage(Request[str]):
    """To the GCS. The reply says what is wrong."""
