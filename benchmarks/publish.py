"""Writes measured figures into docs/performance.md, and draws docs/speed.svg.

Each table replaces the first one under its heading. A later run's rows replace an earlier one's.
"""

import argparse
import json
import math
import re
from pathlib import Path

from benchmarks import report
from benchmarks.chart import chart
from benchmarks.rows import ENGINES, PEERS, ROWS
from benchmarks.runner import Results

DOCS = Path(__file__).resolve().parent.parent / "docs"
PRINTED = {"scale": "Scale", "dask": "Beside Dask", "history": "The cost of the history"}
_TABLE = re.compile(r"^\|.*(?:\n\|.*)*", re.MULTILINE)


def read_runs(files: list[Path]) -> Results:
    results, rows = Results(), {row.name: row for row in ROWS}
    for file in files:
        for name, measured in json.loads(file.read_text())["rows"].items():
            for engine, cell in measured["engines"].items():
                key = rows[name], engine
                results.samples[key] = [math.inf if sample is None else sample for sample in cell["samples"]]
                results.failures.pop(key, None)
                if cell["failure"]:
                    results.failures[key] = cell["failure"]
    return results


def tables_of(results: Results) -> dict[str, str]:
    """By heading."""
    rows = [row for row in ROWS if (row, "tinyray") in results.samples]
    peers = [engine for engine in ENGINES if engine in PEERS and any(e == engine for _, e in results.samples)]
    sections = {
        "Real work": ([row for row in rows if row.is_real_work], ["ray"]),
        "Small calls": ([row for row in rows if not row.is_real_work], ["ray"]),
        "Beside other libraries": ([row for row in rows if row.peers and peers], peers),
    }
    return {
        heading: report.as_markdown(results, some, ["tinyray", *others])
        for heading, (some, others) in sections.items()
        if some
    }


def with_table(page: str, heading: str, printed: str) -> str:
    new, old = _TABLE.search(printed), _TABLE.search(page, page.index(f"## {heading}\n"))
    if not (new and old):
        raise SystemExit(f"There is no table for {heading!r}.")
    return page[: old.start()] + new[0] + page[old.end() :]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.publish", description=__doc__)
    parser.add_argument(
        "runs", nargs="*", type=Path, metavar="FILE", help="from `python -m benchmarks --json`"
    )
    for name in PRINTED:
        parser.add_argument(f"--{name}", type=Path, metavar="FILE", help="what that benchmark printed")
    parser.add_argument("--docs", type=Path, default=DOCS, metavar="FOLDER")
    options = parser.parse_args()
    results = read_runs(options.runs)
    if failed := [f"{row.name} on {engine}" for row, engine in results.failures if engine != "baseline"]:
        raise SystemExit(f"Nothing was written, since these failed: {', '.join(failed)}")
    tables = tables_of(results)
    tables |= {
        heading: file.read_text() for name, heading in PRINTED.items() if (file := vars(options)[name])
    }
    page = (options.docs / "performance.md").read_text()
    for heading, table in tables.items():
        page = with_table(page, heading, table)
    if options.runs:
        method = json.loads(options.runs[0].read_text())["method"]
        page = re.sub(r"^Medians of .*", lambda _: method, page, count=1, flags=re.MULTILINE)
    (options.docs / "performance.md").write_text(page)
    rows = sorted(
        (row for row in ROWS if row.target or row.is_real_work), key=lambda row: not row.is_real_work
    )
    if ratios := {row.title: ratio for row in rows if (ratio := report.times(results, row, "ray"))}:
        (options.docs / "speed.svg").write_text(chart(ratios) + "\n")


if __name__ == "__main__":
    main()
