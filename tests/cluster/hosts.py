"""Runs the `tinyray` command as a user would, with a home directory of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from click.testing import CliRunner

from tests.support import PATIENCE, ROOT
from tinyray._cli.main import main

TOKEN = "the-token-of-these-tests"


def command(*arguments, status=0):
    """Run a command inside this process, which is quicker, and return all that it wrote."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


class Node(NamedTuple):
    id: str
    address: str  # of its cluster
    log: Path
    pid: int


class Host:
    def __init__(self, folder, prefix=(), token=TOKEN):
        """`prefix` goes before each command, as to enter a network namespace."""
        self.home = Path(folder) / "home"
        self.folder = folder
        self.prefix = prefix
        self.variables = {"TINYRAY_HOME": str(self.home), "TINYRAY_TOKEN": token, "TINYRAY_ADDRESS": ""}

    def popen(self, *arguments, env=None):
        return subprocess.Popen(
            [*self.prefix, sys.executable, *map(str, arguments)],
            env={**os.environ, "PYTHONPATH": str(ROOT), **self.variables, **(env or {})},
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def python(self, *arguments, status=0, env=None):
        """Return all that it wrote."""
        with self.popen(*arguments, env=env) as process:
            try:
                output, _ = process.communicate(timeout=4 * PATIENCE)
            finally:
                process.kill()
        assert process.returncode == status, output
        return output

    def tinyray(self, *arguments, **options):
        return self.python("-m", "tinyray", *arguments, **options)

    def start(self, *arguments, **options):
        before = self.pids()
        output = self.tinyray("start", "--num-cpus", 1, *arguments, **options)
        node_id, address, log = re.match(r"Node (\w+) .* at (\S+)\nIts log is (.*)", output).groups()
        return Node(node_id, address, Path(log), min(self.pids() - before))

    def start_head(self, *arguments, **options):
        return self.start("--head", "--port", 0, *arguments, **options)

    def pids(self):
        return {int(path.stem.split("-")[-2]) for path in self.home.glob("nodes/*.json")}

    def adopt(self, monkeypatch):
        """Let drivers in this process find the host's clusters."""
        for name, value in self.variables.items():
            monkeypatch.setenv(name, value)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.pids():
            self.tinyray("stop")
        for log in sorted(self.home.glob("logs/*.log")):
            sys.stderr.write(log.read_text())  # Shown if the test failed.
