"""What a raylet needs from an operating system. Real processes provide it; so can a simulator."""

from typing import NamedTuple, Protocol

from tinyray._model.claims import Claims
from tinyray._model.specs import WorkerBoot


class Exit(NamedTuple):
    exit_code: int | None
    signal: int | None
    killed: bool  # by the deadline that `kill_after` set
    seconds_ago: float = 0.0
    error: str = ""
    overdue_task: str = ""  # whose time limit killed it


class Process(Protocol):
    @property
    def claims(self) -> Claims: ...

    def kill_after(self, seconds: float) -> None:
        """The earliest deadline wins. It holds even while the caller's process is stalled."""

    async def wait(self) -> Exit:
        """Return once the process and its strays have been reaped."""

    def close(self) -> None: ...


class Launcher(Protocol):
    def launch(self, boot: WorkerBoot) -> Process:
        """May raise `OSError`."""

    async def end_job(self, job_id: str) -> None:
        """Return when all is gone that was kept to start this job's workers."""

    async def await_exit(self, pid: int) -> None:
        """Watch a process on this host that is not ours."""
