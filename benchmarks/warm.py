"""Rows on new workers that use pandas. Each sample is a new program, so that it pays for the import."""

from benchmarks.launch import ROOT
from benchmarks.programs import figure, held_megabytes, run

SCRIPT = ROOT / "benchmarks" / "scripts" / "pandas_workers.py"


def _milliseconds(engine: str, kind: str) -> list[float]:
    _, output = run(engine, SCRIPT, kind)
    return [1000 * figure(r"seconds: ([\d.]+)", output)]


def pandas_actors(engine: str) -> list[float]:
    return _milliseconds(engine, "actors")


def pandas_tasks(engine: str) -> list[float]:
    return _milliseconds(engine, "tasks")


def pandas_memory(engine: str) -> list[float]:
    return [held_megabytes(engine, SCRIPT, "hold")]
