"""Turns samples into medians and ratios, as Markdown or JSON."""

import json
import math
import os
import platform
import statistics

from benchmarks.measure import CPUS, EXIT_LIMIT_S
from benchmarks.rows import ENGINES, Row
from benchmarks.runner import Results

LEAST_OF_BASELINE = 0.9


def method(rounds: int, seconds: float) -> str:
    machine = (
        f"Python {platform.python_version()}, {platform.machine()}, {len(os.sched_getaffinity(0))} cores"
    )
    return f"Medians of {rounds} interleaved rounds of {seconds:g} s a row. {machine}, num_cpus={CPUS}."


def _median(results: Results, row: Row, engine: str) -> float | None:
    samples = results.samples.get((row, engine))
    return statistics.median(samples) if samples and (row, engine) not in results.failures else None


def times(results: Results, row: Row, other: str) -> float | None:
    """How many times better tinyray is: above 1 is quicker or smaller."""
    ours, theirs = _median(results, row, "tinyray"), _median(results, row, other)
    if ours is None or theirs is None or math.inf in (ours, theirs):
        return None
    return ours / theirs if row.higher_is_better else theirs / ours


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _cell(results: Results, row: Row, engine: str) -> str:
    if (row, engine) in results.failures:
        return "FAILED"
    if (median := _median(results, row, engine)) is None:
        return ""
    if median == math.inf:
        return f"alive after {EXIT_LIMIT_S} s"
    return _number(median) + (row.unit if row.unit == "/s" else f" {row.unit}")


def _verdict(results: Results, row: Row) -> list[str]:
    ratio = times(results, row, "ray")
    target = "" if row.target is None else f"{row.target:g}"
    if ratio is not None and row.target is not None:
        target += " (met)" if ratio >= row.target else " (short)"
    return ["" if ratio is None else _number(ratio), target]


def _change(results: Results, row: Row) -> str:
    ratio = times(results, row, "baseline")
    return "" if ratio is None else _number(ratio) + " (worse)" * (ratio < LEAST_OF_BASELINE)


def as_markdown(results: Results, rows: list[Row], engines: list[str]) -> str:
    lines = [["row", *(ENGINES[engine] for engine in engines)]]
    lines += [[row.title, *(_cell(results, row, engine) for engine in engines)] for row in rows]
    if engines[:2] == ["tinyray", "ray"]:
        verdicts = [["times Ray", "target"], *(_verdict(results, row) for row in rows)]
        lines = [line[:3] + verdict + line[3:] for line, verdict in zip(lines, verdicts, strict=True)]
    if "tinyray" in engines and "baseline" in engines:
        changes = ["times baseline", *(_change(results, row) for row in rows)]
        lines = [[*line, change] for line, change in zip(lines, changes, strict=True)]
    first, *rest = (max(map(len, column)) for column in zip(*lines, strict=True))
    lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in rest)])
    padded = ([title.ljust(first), *map(str.rjust, cells, rest)] for title, *cells in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in padded)


def as_json(results: Results, rows: list[Row], engines: list[str], method: str) -> str:
    """A null sample is a process that was still alive at the limit."""

    def finite(value: float | None) -> float | None:
        return None if value == math.inf else value

    report = {
        row.name: {
            "title": row.title,
            "unit": row.unit,
            "target": row.target,
            "times_ray": times(results, row, "ray"),
            "times_baseline": times(results, row, "baseline"),
            "engines": {
                engine: {
                    "median": finite(_median(results, row, engine)),
                    "samples": [finite(sample) for sample in results.samples.get((row, engine), [])],
                    "failure": results.failures.get((row, engine)),
                }
                for engine in engines
                if row.applies_to(engine)
            },
        }
        for row in rows
    }
    return json.dumps({"method": method, "rows": report}, indent=2) + "\n"
