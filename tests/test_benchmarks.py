"""Checks that the benchmark works, never how fast anything is. No test here starts Ray."""

import json
import math
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from benchmarks import measure, peers, report
from benchmarks.rows import ROWS
from benchmarks.runner import Results

pytestmark = pytest.mark.long

ROOT = Path(__file__).resolve().parent.parent
ROW = {row.name: row for row in ROWS}


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True, timeout=100)


def benchmark_after(patch, *arguments):
    return python(
        "-c", f"{patch}\nfrom benchmarks.__main__ import main\nraise SystemExit(main())", *arguments
    )


def test_the_history_is_measured_in_pairs():
    from benchmarks import history

    (pairs,) = history.compare([ROW["actor"]], pairs=2, seconds=0.003).values()
    assert len(pairs) == 2
    assert all(on > 0 and off > 0 and on != off for on, off in pairs)


@pytest.mark.parametrize(
    ("engine", "rows"),
    [("tinyray", ["actor_dataclass", "kill_stopped", "memory"]), ("executor", ["task_batch", "cold"])],
)
def test_rows_are_measured_and_reported(tmp_path, engine, rows):
    file = tmp_path / "results.json"
    result = python("-m", "benchmarks", "--quick", "--engines", engine, "--only", *rows, "--json", file)
    assert result.returncode == 0, result.stderr
    measured = json.loads(file.read_text())["rows"]
    assert list(measured) == rows
    for row in measured.values():
        assert row["engines"][engine]["median"] > 0
        assert f"| {row['title']}" in result.stdout


def test_every_row_has_its_workloads():
    for row in ROWS:
        assert callable(getattr(import_module(f"benchmarks.{row.module}"), row.name))
        if "pool" in row.peers and row.module != "programs":
            assert callable(getattr(peers, row.name))


def test_a_wrong_result_is_an_error():
    with pytest.raises(measure.BenchmarkError, match="expected 2, got 1"):
        peers.task(peers.Peer(call=int, call_many=list), 0.01)


def test_a_failed_row_fails_the_run_but_not_the_next_row():
    patch = (
        "from benchmarks import rows\n"
        "rows.ROWS = (rows.Row('broken', 'broken', 'calls', '/s', peers=rows.PEERS), *rows.ROWS)"
    )
    result = benchmark_after(patch, "--quick", "--engines", "socket", "--only", "broken", "task")
    assert result.returncode == 1
    assert "AttributeError" in result.stderr
    broken, task = result.stdout.splitlines()[-2:]
    assert "FAILED" in broken
    assert "/s" in task


def test_ray_is_skipped_without_a_namespace():
    patch = (
        "import sys\n"
        "from benchmarks import isolation, runner\n"
        "sys.modules['ray'] = sys\n"  # counts as installed
        "isolation.leave_network = lambda: 'not permitted'\n"
        "runner.run = None"  # even if the skip is broken, nothing starts
    )
    result = benchmark_after(patch, "--engines", "ray")
    assert "Skipping Ray" in result.stdout
    assert "not permitted" in result.stdout
    assert "Nothing to measure" in result.stderr


def test_ratios_above_one_favour_tinyray():
    results = Results()
    for name, ours, theirs in [
        ("task", [1, 3000, 9000], [200]),
        ("cold", [500], [2000]),
        ("kill_stopped", [5], [math.inf]),
    ]:
        results.samples[ROW[name], "tinyray"], results.samples[ROW[name], "ray"] = ours, theirs
    rows = [ROW["task"], ROW["cold"], ROW["kill_stopped"]]
    lines = report.as_markdown(results, rows, ["tinyray", "ray"]).splitlines()[2:]
    assert [[cell.strip() for cell in line.split("|")[2:-1]] for line in lines] == [
        ["3,000/s", "200/s", "15.0", "10 (met)"],
        ["500 ms", "2,000 ms", "4.00", "8 (short)"],
        ["5.00 ms", "alive after 10 s", "", ""],
    ]


def test_figures_are_published_under_their_headings(tmp_path):
    results, rows = Results(), [ROW["task"], ROW["shuffle"]]
    for name, engine, sample in [
        ("task", "tinyray", 3000),
        ("task", "ray", 200),
        ("task", "pool", 1500),
        ("shuffle", "tinyray", 100),
        ("shuffle", "ray", 700),
    ]:
        results.samples[ROW[name], engine] = [sample]
    (run := tmp_path / "run.json").write_text(
        report.as_json(results, rows, ["tinyray", "ray", "pool"], "Medians of a test.")
    )
    (scale := tmp_path / "scale.txt").write_text("noise\n| limit |\n| --- |\n| sky |\nnoise\n")
    (page := tmp_path / "performance.md").write_text((ROOT / "docs/performance.md").read_text())
    result = python("-m", "benchmarks.publish", run, "--scale", scale, "--docs", tmp_path)
    assert result.returncode == 0, result.stderr
    sections = dict(part.split("\n", 1) for part in page.read_text().split("\n## "))
    assert "Medians of a test." in sections["# Performance"]
    assert "4 (met)" in sections["Real work"]
    assert "15.0" in sections["Small calls"]
    assert "1,500/s" in sections["Beside other libraries"]
    assert "| sky |" in sections["Scale"]
    chart = (tmp_path / "speed.svg").read_text()
    assert chart.index("shuffle") < chart.index("task, one at a time")


def test_a_row_that_has_lost_a_tenth_against_the_baseline_is_marked():
    results = Results()
    for name, ours in [("task", 95), ("actor", 85)]:
        results.samples[ROW[name], "tinyray"], results.samples[ROW[name], "baseline"] = [ours], [100]
    lines = report.as_markdown(results, [ROW["task"], ROW["actor"]], ["tinyray", "baseline"]).splitlines()[2:]
    assert [line.split("|")[-2].strip() for line in lines] == ["0.95", "0.85 (worse)"]


def test_serve_is_measured_and_reported():
    arguments = "--engines tinyray --rows plain --rounds 1 --seconds 0.1"
    result = python("-m", "benchmarks.serve", *arguments.split())
    assert result.returncode == 0, result.stderr
    assert "| plain | 32 | tinyray |" in result.stdout
