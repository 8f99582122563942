"""Starts an engine's program in a folder of its own, and ends whatever that program leaves running."""

import contextlib
import os
import select
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.measure import BenchmarkError, wait_until
from tinyray._process import syscalls

ROOT = Path(__file__).resolve().parent.parent
LIMIT_S = 180
BASELINE = "TINYRAY_BENCH_BASELINE"  # the variable that holds the checkout of the engine "baseline"
# Every workload says `import tinyray`. With this first on the path, Ray runs the very same files.
RAY_AS_TINYRAY = "import sys\nimport ray\nsys.modules[__name__] = ray\n"
RAY_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # makes Ray use the loopback address
    "RAY_AUTH_MODE": "disabled",
}
UNSET = {"PYTHONDONTWRITEBYTECODE", "RAY_ADDRESS", "HTTP_PROXY", "HTTPS_PROXY"}


@dataclass
class Program:
    process: subprocess.Popen[bytes]
    pidfd: int  # readable once the process has exited
    folder: Path

    def output(self) -> str:
        return (self.folder / "output").read_text(errors="replace")

    def error(self, cause: str) -> BenchmarkError:
        return BenchmarkError("\n".join([cause, *self.output().splitlines()[-30:]]))

    def finish(self) -> None:
        """Closes the program's input and waits for it to succeed."""
        assert self.process.stdin is not None
        self.process.stdin.close()
        # Popen.wait polls when it has a timeout, which would add up to 50 ms to a timing.
        if not select.select([self.pidfd], [], [], LIMIT_S)[0]:
            raise self.error(f"did not exit within {LIMIT_S} s")
        if code := self.process.wait():
            raise self.error(f"exited with code {code}")


def descendants() -> list[psutil.Process]:
    """The processes of the one running program: this process adopts orphans and starts nothing else."""
    return list(psutil.Process().children(recursive=True))


def _end_descendants() -> bool:
    left = descendants()
    for process in left:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
        with contextlib.suppress(ChildProcessError):
            os.waitpid(process.pid, os.WNOHANG)
    return not left


def _environment(engine: str, folder: Path) -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if name.upper() not in UNSET}
    path = [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    if engine == "ray":
        (folder / "tinyray.py").write_text(RAY_AS_TINYRAY)
        path.insert(0, str(folder))
        environment |= RAY_SETTINGS | {"RAY_TMPDIR": str(folder)}
    elif engine == "baseline":
        for name in ("tinyray", "pytest_tinyray.py"):
            (folder / name).symlink_to(Path(os.environ[BASELINE], name))
        path.insert(0, str(folder))
    # Models come from the local cache: there is no network to ask.
    return environment | {"PYTHONPATH": os.pathsep.join(path), "HF_HUB_OFFLINE": "1"}


@contextlib.contextmanager
def launch(engine: str, *arguments: str | Path, pass_fds: tuple[int, ...] = ()) -> Iterator[Program]:
    """Runs Python with `arguments`. No process or file of it outlives the block."""
    with tempfile.TemporaryDirectory(prefix="bench") as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        stack.callback(wait_until, _end_descendants, f"the processes of {engine} to end")
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            env=_environment(engine, folder),
            stdin=subprocess.PIPE,
            stdout=stack.enter_context((folder / "output").open("wb")),
            stderr=subprocess.STDOUT,
            pass_fds=pass_fds,
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        pidfd = syscalls.pidfd_open(process.pid)
        stack.callback(os.close, pidfd)
        yield Program(process, pidfd, folder)
