"""What is measured. To add a row, list it here and write a function of the same name in its module."""

from dataclasses import dataclass

RUNTIMES = ("tinyray", "ray")
POOLS = ("executor", "pool")
PEERS = (*POOLS, "socket")
ENGINES = {
    "tinyray": "tinyray",
    "ray": "Ray",
    "executor": "ProcessPoolExecutor",
    "pool": "multiprocessing.Pool",
    "socket": "bare socket",
}


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    module: str
    unit: str
    target: float | None = None  # how many times better than Ray
    peers: tuple[str, ...] = ()  # their workloads are in peers.py
    slow: bool = False  # one sample takes many seconds, so it runs in every other round
    runtimes: tuple[str, ...] = RUNTIMES

    @property
    def higher_is_better(self) -> bool:
        return self.unit.endswith("/s")

    @property
    def is_program(self) -> bool:
        """Whether its function takes an engine and starts a program, where the others run in a driver."""
        return self.module in ("programs", "warm")

    def applies_to(self, engine: str) -> bool:
        return engine in self.runtimes or engine in self.peers


# Rows that end workers come late: a runtime replaces them in the background, which would slow the next row.
ROWS = (
    Row("task", "task, one at a time", "calls", "/s", 10, PEERS),
    Row("task_p50", "task latency, p50", "calls", "µs", peers=PEERS),
    Row("task_p99", "task latency, p99", "calls", "µs", peers=PEERS),
    Row("task_batch", "1,000 tasks in flight", "calls", "/s", 20, PEERS),
    Row("chain", "chain of 100 dependent tasks", "calls", "/s", 10),
    Row("wait", "draining 500 refs with `wait`", "calls", "/s", 10),
    Row("put_small", "small `put`", "objects", "/s", 20),
    Row("get_small", "small `get`", "objects", "/s", 10),
    Row("put_array", "`put` of a 100 MB array, warm", "objects", "GB/s", 0.9),
    Row("nested", "nested fan-out, 4 tasks of 50 tasks", "calls", "/s", 10),
    Row("actor", "actor call, one at a time", "calls", "/s", 10),
    Row("actor_p50", "actor call latency, p50", "calls", "µs"),
    Row("actor_p99", "actor call latency, p99", "calls", "µs"),
    Row("actor_batch", "1,000 actor calls in flight", "calls", "/s", 10),
    Row("async_actor", "async actor call, one at a time", "calls", "/s", 10),
    Row("async_actor_batch", "1,000 async actor calls in flight", "calls", "/s", 10),
    Row("actor_dataclass", "actor call with a `__main__` dataclass", "calls", "/s", 5),
    Row("actor_churn", "creating and killing actors", "kills", "/s", 20),
    Row("kill_idle", "kill to gone: idle", "kills", "ms"),
    Row("kill_stopped", "kill to gone: stopped", "kills", "ms", slow=True),
    Row("kill_gil", "kill to gone: GIL held", "kills", "ms"),
    Row("kill_hook", "kill to gone: hung exit hook", "kills", "ms"),
    Row("terminate_hook", "`__ray_terminate__` to gone: hung exit hook", "kills", "ms", slow=True),
    Row("cold", "cold run: import, init, one task, shutdown", "programs", "ms", 8, POOLS),
    Row("fixture", "pytest fixture: set-up, one task, teardown", "programs", "ms", runtimes=("tinyray",)),
    Row("memory", "memory with two workers, PSS", "programs", "MB", 7, POOLS),
    Row("pandas_actors", "8 new actors that use pandas", "warm", "ms", 6, slow=True),
    Row("pandas_tasks", "12 pandas tasks with `max_calls=1`", "warm", "ms", 8, slow=True),
    Row("pandas_memory", "memory with 20 pandas actors, PSS", "warm", "MB", slow=True),
    Row("index", "whole program: inverted index", "programs", "s", slow=True),
    Row("parameter_server", "whole program: parameter server", "programs", "s", slow=True),
)
