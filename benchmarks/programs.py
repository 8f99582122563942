"""Rows that measure a whole program from outside. Each takes an engine and returns its samples."""

import contextlib
import re
import time
from pathlib import Path

import psutil

from benchmarks.launch import ROOT, descendants, launch
from benchmarks.measure import CPUS, BenchmarkError, check, wait_until

STARTUP = ROOT / "benchmarks" / "scripts" / "startup.py"
EXAMPLES = ROOT / "examples"
MIN_ACCURACY_PERCENT = 95


def run(engine: str, *arguments: str | Path) -> tuple[float, str]:
    """Returns the seconds from start to exit, and the output."""
    start = time.perf_counter()
    with launch(engine, *arguments) as program:
        program.finish()
        return time.perf_counter() - start, program.output()


def figure(pattern: str, output: str) -> float:
    if match := re.search(pattern, output):
        return float(match[1])
    raise BenchmarkError(f"no {pattern!r} in the output\n{output}")


def cold(engine: str) -> list[float]:
    seconds, _ = run(engine, STARTUP, engine, "cold")
    return [1000 * seconds]


def fixture(engine: str) -> list[float]:
    _, output = run(engine, STARTUP.with_name("fixture.py"))
    return [1000 * float(seconds) for seconds in output.rpartition("seconds:")[2].split()]


def memory(engine: str) -> list[float]:
    return [held_megabytes(engine, STARTUP, engine, "hold")]


def held_megabytes(engine: str, *arguments: str | Path) -> float:
    """The PSS of all its processes, once the program has made the folder `ready`."""
    with launch(engine, *arguments) as program:
        ready = program.folder / "ready"
        wait_until(lambda: ready.exists() or program.process.poll() is not None, "its workers")
        pss = 0
        for process in descendants():
            with contextlib.suppress(psutil.NoSuchProcess):
                pss += process.memory_full_info().pss
        program.finish()
        return pss / 1e6


def index(engine: str) -> list[float]:
    seconds, output = run(engine, EXAMPLES / "inverted_index.py", f"--cpus={CPUS}")
    return [seconds - figure(r"same index.*the check took ([\d.]+) s", output)]


def parameter_server(engine: str) -> list[float]:
    seconds, output = run(engine, EXAMPLES / "parameter_server.py", f"--cpus={CPUS}")
    if (accuracy := figure(r"Accuracy .* to ([\d.]+)%", output)) < MIN_ACCURACY_PERCENT:
        raise BenchmarkError(f"the model reached only {accuracy}%")
    return [seconds]


def embeddings(engine: str) -> list[float]:
    seconds, output = run(engine, EXAMPLES / "embeddings.py", f"--cpus={CPUS}")
    check(figure(r"Embedded (\d),000 texts", output), 3)
    figure(r"([\d.]+)  shutil.rmtree: ", output)  # among the closest to its query
    return [seconds]
