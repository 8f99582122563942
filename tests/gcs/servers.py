"""Real Redis and Valkey servers on loopback."""

import shutil
import socket
import subprocess

import pytest

from benchmarks.ports import reserved_port
from tests.support import wait_until


def require(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


class Server:
    """It syncs every write to `directory`, so it survives `kill` and `start`."""

    def __init__(self, program, directory, *options):
        self.port = reserved_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self._command = [program, "--bind", "127.0.0.1", "--port", str(self.port), "--dir", str(directory)]
        self._command += ["--save", "", "--appendonly", "yes", "--appendfsync", "always", *map(str, options)]
        self.start()

    def start(self, until=(b"+PONG", b"-NOAUTH")):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        wait_until(lambda: self._answers(until))

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def _answers(self, expected):
        assert self.process.poll() is None, "the server did not start"
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=10) as sock:
                sock.sendall(b"PING\r\n")
                return sock.recv(100).startswith(expected)
        except OSError:
            return False
