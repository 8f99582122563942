"""Messages to the GCS, about jobs."""

from tinyray._model.members import JobInfo
from tinyray._model.record import Record
from tinyray._wire.messages.request import Request


class RegisterJob(Request[None]):
    job: JobInfo


class MoveDriver(Request[None]):
    """The driver's node has died, and another raylet now watches it."""

    job_id: str
    old_node_id: str
    node_id: str


class GetJob(Request[JobInfo | None]):
    job_id: str


class JobView(Record):
    info: JobInfo
    is_running: bool


class ListJobs(Request[tuple[JobView, ...]]):
    """Drivers' jobs, without their variables."""


class FinishJob(Request[None]):
    """Answered when the job's workers are gone."""

    job_id: str


class AwaitJobEnd(Request[None]):
    job_id: str


class AwaitOrphansGone(Request[None]):
    """All that a dead worker owned has ended, and all that those owned."""

    worker_id: str
