"""Runs the same workloads on tinyray and on its peers, checks each result, and prints medians and ratios."""

import argparse
import os
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

from benchmarks import isolation
from benchmarks.rows import ENGINES, ROWS

OPTIONAL = ("ray", "frisky", "xoscar")  # these run only where they are installed, and away from the network
FULL = (3, 0.9)  # rounds, and the seconds that a row is measured for in each
QUICK = (2, 0.3)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="rows:\n" + "\n".join(f"  {row.name:20}{row.title}" for row in ROWS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    names = [row.name for row in ROWS]
    parser.add_argument("--quick", action="store_true", help="fewer and shorter rounds")
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="ROW", help="see below")
    parser.add_argument("--engines", nargs="+", choices=list(ENGINES), default=list(ENGINES))
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every sample to FILE")
    parser.add_argument("--rounds", type=int, metavar="N", help=f"default: {FULL[0]}")
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT", help="another tinyray to compare with")
    options = parser.parse_args()
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.baseline and not (options.baseline / "tinyray" / "__init__.py").is_file():
        parser.error(f"{options.baseline} is not a checkout of tinyray")
    if options.json:
        try:
            options.json.open("a").close()
        except OSError as error:
            parser.error(f"cannot write {options.json}: {error.strerror}")
    return options


def _why_not(engine: str, network_error: str | None) -> str | None:
    if find_spec(engine) is None:
        return "it is not installed"
    if network_error:
        return f"it may probe outside addresses, and no loopback-only namespace can be made ({network_error})"
    return None


def main() -> int:
    options = _parse()
    if find_spec("psutil") is None:
        sys.exit("The benchmarks need psutil: pip install -e '.[test]'")
    from benchmarks import launch, report, runner

    rows = [row for row in ROWS if row.name in options.only]
    for row in [row for row in rows if row.needs and find_spec(row.needs) is None]:
        print(f"Skipping {row.name}: {row.needs} is not installed.\n")
        rows.remove(row)
    engines = [name for name in ENGINES if name in options.engines and any(r.applies_to(name) for r in rows)]
    network_error = isolation.leave_network()
    for engine in OPTIONAL:
        if engine in engines and (reason := _why_not(engine, network_error)):
            print(f"Skipping {ENGINES[engine]}: {reason}.\n")
            engines.remove(engine)
    if options.baseline:
        os.environ[launch.BASELINE] = str(options.baseline.resolve())
    elif "baseline" in engines:
        engines.remove("baseline")
    if not engines:
        sys.exit("Nothing to measure: none of these engines can run these rows.")

    isolation.adopt_orphans()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    rounds, seconds = QUICK if options.quick else FULL
    rounds = options.rounds or rounds
    results = runner.run(rows, engines, rounds, seconds)
    print(method := report.method(rounds, seconds), end="\n\n")
    print(report.as_markdown(results, rows, engines))
    if options.json:
        options.json.write_text(report.as_json(results, rows, engines, method))
    return 1 if results.failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
