"""The least that a program can do on an engine: `startup.py ENGINE cold|hold`.

`cold` runs one task. `hold` gets two workers busy at once, then idles until its input ends.
It imports nothing else of the benchmark, since its own time and memory are what is measured.
"""

import os
import sys
import time


def meet(place: int, parties: int) -> int:
    """Returns this worker's pid once every party has arrived."""
    if parties > 1:
        os.mkdir(f"arrived-{place}")
        while not all(os.path.exists(f"arrived-{other}") for other in range(parties)):
            time.sleep(0.002)
    return os.getpid()


def finish(pids: list[int], parties: int) -> None:
    if len(set(pids) - {os.getpid()}) != parties:
        sys.exit(f"expected {parties} workers, but the tasks ran in {pids}")
    if parties > 1:
        os.mkdir("ready")
        sys.stdin.read()


def main(engine: str, parties: int) -> None:
    if engine == "executor":
        from concurrent.futures import ProcessPoolExecutor

        with ProcessPoolExecutor(2) as executor:
            finish(list(executor.map(meet, range(parties), [parties] * parties)), parties)
    elif engine == "pool":
        from multiprocessing import Pool

        with Pool(2) as pool:
            finish(pool.starmap(meet, [(place, parties) for place in range(parties)]), parties)
    else:
        import tinyray

        tinyray.init(address="local", num_cpus=2, include_dashboard=False)
        task = tinyray.remote(meet)
        finish(tinyray.get([task.remote(place, parties) for place in range(parties)]), parties)
        tinyray.shutdown()


if __name__ == "__main__":
    main(sys.argv[1], {"cold": 1, "hold": 2}[sys.argv[2]])
