"""New workers that use pandas, which this driver has imported: `pandas_workers.py actors|tasks|hold`.

The first two print their seconds, which include every import that a worker needs. `hold` keeps 20 actors
until its input ends.
"""

import os
import sys
import time

import pandas as pd

import tinyray


def total(rows: int) -> tuple[int, int]:
    return int(pd.DataFrame({"value": range(rows)})["value"].sum()), os.getpid()


@tinyray.remote
class Table:
    def total(self, rows: int) -> tuple[int, int]:
        return total(rows)


def main(kind: str) -> None:
    count = {"actors": 8, "tasks": 12, "hold": 20}[kind]
    tinyray.init(address="local", num_cpus=2, include_dashboard=False)
    tinyray.get(tinyray.remote(lambda: None).remote())  # the runtime's own start is another row
    start = time.perf_counter()
    if kind == "tasks":
        callees = [tinyray.remote(max_calls=1)(total)] * count
    else:
        actors = [Table.remote() for _ in range(count)]
        callees = [actor.total for actor in actors]
    totals, pids = zip(*tinyray.get([callee.remote(100) for callee in callees]), strict=True)
    print(f"seconds: {time.perf_counter() - start}")
    if set(totals) != {4950} or len(set(pids)) != count:
        sys.exit(f"expected 4950 from each of {count} processes, not {totals} from {pids}")
    if kind == "hold":
        os.mkdir("ready")
        sys.stdin.read()
    tinyray.shutdown()


if __name__ == "__main__":
    main(sys.argv[1])
