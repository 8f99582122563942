"""Uses a pool, an executor or joblib, and prints what it saw: `scenarios.py KIND OURS FOLDER`."""

import concurrent.futures
import dataclasses
import json
import multiprocessing
import os
import queue
import sys
import threading
import time
import typing
from pathlib import Path

import numpy as np

PATIENCE = 15
UNSET = object()

factor = 1
state = {}
calls = 0


@dataclasses.dataclass
class Price:
    rate: typing.ClassVar[int] = 1
    amount: int

    def total(self):
        with state["lock"]:
            return self.amount * self.rate * factor


class QuotaError(Exception):
    def __init__(self, account, limit):
        super().__init__(f"{account} is over {limit}")
        self.limit = limit

    def __reduce__(self):
        return QuotaError, ("shop", self.limit)


def prepare(value):
    global factor, created
    factor, created, Price.rate = value, "by the initializer", 2
    state["lock"] = threading.Lock()
    read_globals.label = "labelled"


def read_globals(price, extra=UNSET):
    return price.total(), created, read_globals.label, extra is UNSET, Price(price.amount + 1)


def count_calls(_):
    global calls
    calls += 1
    return calls


def centre(row):
    row -= row.mean()
    return row


def overdraw(limit):
    raise QuotaError("shop", limit)


def pid(_):
    return os.getpid()


def await_file(path):
    deadline = time.monotonic() + PATIENCE
    while not path.exists() and time.monotonic() < deadline:
        time.sleep(0.005)
    return path.exists()


def await_or_create(step):
    path, creates = step
    return path.touch() if creates else await_file(path)


def outcome(action):
    try:
        return action()
    except Exception as error:
        kinds = (QuotaError, multiprocessing.TimeoutError, concurrent.futures.BrokenExecutor)
        kinds += (TimeoutError, ValueError, TypeError, KeyError, RuntimeError)
        return next(kind.__name__ for kind in kinds if isinstance(error, kind))


def error_details(action):
    try:
        action()
    except QuotaError as error:
        return str(error), error.args, error.limit, "in overdraw" in str(error.__cause__)


def arrays(map_):
    rows = list(map_(centre, [np.array([1.0, 3.0]), np.arange(100_000.0)]))
    return [(row.flags.writeable, row[0]) for row in rows]


def pool_scenarios(pool_class, folder):
    with pool_class(2, prepare, (100,)) as pool:
        results = pool.map(read_globals, [Price(n) for n in range(4)], 1)
        yield "globals", [(*seen, type(price) is Price) for *seen, price in results], factor, Price.rate
        yield "arrays", arrays(pool.map)
        yield "error", error_details(lambda: pool.apply(overdraw, (5,)))
        yield "empty", pool.map(abs, []), list(pool.imap(abs, iter([]))), pool.starmap(pow, [])
        yield "bad chunk", outcome(lambda: pool.imap(abs, [1], 0)), outcome(lambda: pool.map(abs, 5))

        slow = pool.apply_async(await_file, (folder / "idle",))
        yield "not ready", slow.ready(), outcome(slow.successful), outcome(lambda: slow.get(0))
        yield "idle", [call.get(PATIENCE) for call in [pool.apply_async(abs, (n,)) for n in range(4)]]
        (folder / "idle").touch()
        yield "slow", slow.get(), slow.successful()
        steps = [(folder / "imap", False), *[(folder / "other", True)] * 20, (folder / "imap", True)]
        yield "slow head", next(pool.imap(await_or_create, iter(steps)))

        todo = queue.SimpleQueue()
        todo.put(-1)
        seen = []
        for value in pool.imap_unordered(abs, iter(todo.get, None)):
            seen.append(value)
            todo.put(-value - 1 if value < 5 else None)
        yield "input from results", seen

        def broken_input():
            yield -1
            raise KeyError

        results = pool.imap(abs, broken_input())
        yield "broken input", next(results), outcome(results.next), list(results)
        results = pool.imap(abs, [-1, threading.Lock(), "x", -2])
        yield "bad items", [outcome(results.next) for _ in range(4)]

        heard = []
        with pool_class(1) as other:
            blocked = pool.apply_async(abs, (1,), callback=lambda _: heard.append(await_file(folder / "cb")))
            yield "other pool", other.apply_async(abs, (-2,), callback=heard.append).get(PATIENCE)
            pool.apply_async(Path.touch, (folder / "cb",))
            yield "callbacks", blocked.get(), heard
        yield "running", outcome(pool.join)
    yield "ended", outcome(lambda: pool.apply(abs, (1,)))

    pool, heard = pool_class(1), []
    yield "state lasts", pool.map(count_calls, range(3), 1), pool.apply(count_calls, (0,))
    results = pool.imap(abs, iter(range(1500)))
    pool.apply_async(abs, (-1,), callback=lambda value: heard.append(time.sleep(0.05) or value))
    pool.close()
    pool.join()
    yield "joined", heard, sum(results)
    with pool_class(1, maxtasksperchild=2) as pool:
        yield "replaced", pool.map(count_calls, range(5), 1)
    yield "bad pool", outcome(lambda: pool_class(0)), outcome(lambda: pool_class(1, "prepare"))


def executor_scenarios(executor_class, folder):
    with executor_class(2, initializer=prepare, initargs=(100,)) as executor:
        yield "globals", [seen[:4] for seen in executor.map(read_globals, [Price(n) for n in range(4)])]
        yield "error in own process", error_details(executor.submit(overdraw, 5).result)
    with executor_class(1, initializer=overdraw, initargs=(5,)) as executor:
        yield "broken", outcome(executor.submit(abs, 1).result)
    with executor_class(2) as executor:
        yield "arrays", arrays(executor.map)
        yield "error", error_details(executor.submit(overdraw, 5).result)
        yield "keywords", executor.submit(dict, fn=1, self=2).result()
        yield "unsent", outcome(executor.submit(id, threading.Lock()).result)
        yield "chunks", list(executor.map(pow, range(7), range(9), chunksize=3))
        yield "one process for a chunk", len(set(executor.map(pid, range(6), chunksize=6)))
        yield "bad chunk", outcome(lambda: executor.map(abs, [1], chunksize=0))

        heard = []
        slow = executor.submit(await_file, folder / "idle")
        slow.add_done_callback(lambda _: heard.append(await_file(folder / "cb")))
        yield "timeout", outcome(lambda: slow.result(0))
        yield "idle", list(executor.map(abs, range(4), timeout=PATIENCE))
        (folder / "idle").touch()
        slow.result()
        with executor_class(1) as other:
            yield "other executor", other.submit(abs, -2).result(PATIENCE)
        (folder / "cb").touch()
    slow.add_done_callback(lambda _: heard.append("at once"))
    yield "callbacks", heard
    yield "ended", outcome(lambda: executor.submit(abs, 1)), outcome(lambda: executor_class(0))


def joblib_scenarios(backend, folder):
    from joblib import Parallel, delayed, parallel_config

    def mapped(function, items, **options):
        return Parallel(**options)(map(delayed(function), items))

    with parallel_config(backend, n_jobs=2):
        yield "arrays", mapped(lambda size: centre(np.arange(size, dtype=float)).flags.writeable, [2, 9999])
        yield "results", [row.flags.writeable for row in mapped(centre, [np.ones(2), np.ones(9999)])]
        yield "error", error_details(lambda: mapped(overdraw, [5, 5]))
        yield "generator", sorted(mapped(abs, range(-30, 0), return_as="generator_unordered"))
        yield "nested", mapped(lambda count: sum(mapped(abs, range(count), n_jobs=2)), [3, 4])
        steps = [(folder / "idle", False), *[(folder / "other", True)] * 9, (folder / "idle", True)]
        yield "idle", mapped(await_or_create, steps, batch_size=1)[0]
        yield "timeout", outcome(lambda: mapped(await_file, [folder / "never"] * 2, timeout=0.1))
    with parallel_config(backend, n_jobs=2, initializer=os.umask, initargs=(0o123,)):
        yield "initializer", mapped(os.umask, [0o123] * 4)


def main(kind, ours, folder):
    fork = multiprocessing.get_context("fork")
    pool, backend = fork.Pool, "loky"

    def executor(*args, **kwargs):
        return concurrent.futures.ProcessPoolExecutor(*args, mp_context=fork, **kwargs)

    if ours == "True":
        import tinyray
        from tinyray.util.executor import Executor as executor
        from tinyray.util.joblib import register_ray
        from tinyray.util.multiprocessing import Pool as pool

        tinyray.init(num_cpus=2)
        register_ray()
        backend = "tinyray"
    subject = {"pool": pool, "executor": executor, "joblib": backend}[kind]
    for seen in globals()[f"{kind}_scenarios"](subject, Path(folder)):
        print(json.dumps(seen), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
