import mmap
import os
import subprocess
import sys
import time

import pytest

import tinyray
from tinyray.util.state import list_workers

MB = 1 << 20
HOG = f"import time; kept = b'x' * {40 * MB}; print(flush=True); time.sleep(600)"


@tinyray.remote
class Subject:
    def pid(self):
        return os.getpid()

    def private(self):
        self.kept = b"x" * (40 * MB)

    def shared_with_a_child(self):
        self.kept = mmap.mmap(-1, 40 * MB)
        self.kept.write(b"x" * (40 * MB))
        reader, writer = os.pipe()
        if os.fork() == 0:
            self.kept.find(b"y", 0)
            os.write(writer, b"!")
            time.sleep(600)
        os.read(reader, 1)

    def child(self):
        self.kept = subprocess.Popen([sys.executable, "-c", HOG], stdout=subprocess.PIPE)
        self.kept.stdout.readline()

    def daemon(self):
        command = ["sh", "-c", '"$@" &', "sh", sys.executable, "-c", HOG]
        self.kept = subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)
        self.kept.wait()
        self.kept.stdout.readline()

    def stored(self):
        self.kept = tinyray.put(b"x" * (40 * MB))

    def spin(self):
        until = time.process_time() + 0.2
        while time.process_time() < until:
            pass


def change_of(field, method):
    subject = Subject.remote()
    pid = tinyray.get(subject.pid.remote())

    def read():
        return next(getattr(row, field) for row in list_workers(detail=True) if row.pid == pid)

    before = read()
    tinyray.get(getattr(subject, method).remote())
    return read() - before


@pytest.mark.processes
@pytest.mark.parametrize(
    ("method", "megabytes"),
    [("private", 40), ("shared_with_a_child", 40), ("child", 40), ("daemon", 40), ("stored", 0)],
)
def test_a_workers_memory_is_what_its_end_would_free(session, method, megabytes):
    assert megabytes - 2 < change_of("memory_bytes", method) / MB < megabytes + 15


@pytest.mark.processes
def test_a_workers_cpu_time_is_shown(session):
    assert 0.15 < change_of("cpu_seconds", "spin") < 0.5
