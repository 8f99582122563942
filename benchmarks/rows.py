"""What is measured. To add a row, list it here and write a function of the same name in its module."""

from dataclasses import dataclass

OURS = ("tinyray", "baseline")  # the second is another checkout, which `--baseline` names
RUNTIMES = (*OURS, "ray")
POOLS = ("executor", "pool")
TASK_PEERS = (*POOLS, "frisky", "socket")
ACTOR_PEERS = ("xoscar",)
PEERS = (*TASK_PEERS, *ACTOR_PEERS)
ENGINES = {
    "tinyray": "tinyray",
    "ray": "Ray",
    "baseline": "baseline",
    "executor": "ProcessPoolExecutor",
    "pool": "multiprocessing.Pool",
    "frisky": "Frisky",
    "xoscar": "xoscar",
    "socket": "bare socket",
}


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    module: str
    unit: str
    target: float | None = None  # how many times better than Ray
    peers: tuple[str, ...] = ()  # their workloads are in peers.py and xoscar_peer.py
    slow: bool = False  # one sample takes many seconds, so it runs in every other round
    runtimes: tuple[str, ...] = RUNTIMES
    needs: str = ""  # a package, without which it is skipped

    @property
    def higher_is_better(self) -> bool:
        return self.unit.endswith("/s")

    @property
    def is_program(self) -> bool:
        """Whether its function takes an engine and starts a program, where the others run in a driver."""
        return self.module in ("programs", "warm")

    @property
    def is_real_work(self) -> bool:
        return self.module in ("work", "warm") or self.title.startswith("whole program")

    def applies_to(self, engine: str) -> bool:
        return engine in self.runtimes or engine in self.peers


# Rows that end workers come late: a runtime replaces them in the background, which would slow the next row.
ROWS = (
    Row("task", "task, one at a time", "calls", "/s", 10, TASK_PEERS),
    Row("task_p50", "task latency, p50", "calls", "µs", peers=TASK_PEERS),
    Row("task_p99", "task latency, p99", "calls", "µs", peers=TASK_PEERS),
    Row("task_batch", "1,000 tasks in flight", "calls", "/s", 20, TASK_PEERS),
    Row("chain", "chain of 100 dependent tasks", "calls", "/s", 10),
    Row("wait", "draining 500 refs with `wait`", "calls", "/s", 10),
    Row("put_small", "small `put`, which an actor reads", "objects", "/s", 20),
    Row("get_small", "small `get`, of what an actor put", "objects", "/s", 10),
    Row("put_array", "`put` of a 100 MB array, warm", "objects", "GB/s", 0.9, needs="numpy"),
    Row("nested", "nested fan-out, 4 tasks of 50 tasks", "calls", "/s", 10),
    Row("actor", "actor call, one at a time", "calls", "/s", 10, ACTOR_PEERS),
    Row("actor_p50", "actor call latency, p50", "calls", "µs"),
    Row("actor_p99", "actor call latency, p99", "calls", "µs"),
    Row("actor_batch", "1,000 actor calls in flight", "calls", "/s", 10, ACTOR_PEERS),
    Row("async_actor", "async actor call, one at a time", "calls", "/s", 10),
    Row("async_actor_batch", "1,000 async actor calls in flight", "calls", "/s", 10),
    Row("actor_dataclass", "actor call with a `__main__` dataclass", "calls", "/s", 5),
    Row("matrices", "16 tasks that each solve 300 by 300 matrices", "work", "ms", 1, needs="numpy"),
    Row("stored_array", "3,000 tasks that read one stored 8 MB array", "work", "ms", 12, needs="numpy"),
    Row("argument_50kb", "2,000 tasks with a 50 kB argument", "work", "ms", 8, needs="numpy"),
    Row("argument_1mb", "400 tasks with a 1 MB argument", "work", "ms", 4, needs="numpy"),
    Row("result_1mb", "400 tasks with a 1 MB result", "work", "ms", 4, needs="numpy"),
    Row("shuffle", "shuffle of 32 by 32 parts of 240 kB", "work", "ms", 4, needs="numpy"),
    Row("passed_handle", "500 tasks that call an actor passed to them", "work", "ms", 10, needs="numpy"),
    Row("placement_groups", "200 placement groups, made and removed", "work", "ms", 3, needs="numpy"),
    Row("recursion", "Fibonacci of 7 by nested tasks", "work", "ms", 4, slow=True, needs="numpy"),
    Row("actor_churn", "creating and killing actors", "kills", "/s", 20),
    Row("kill_idle", "kill to gone: idle", "kills", "ms"),
    Row("kill_stopped", "kill to gone: stopped", "kills", "ms", slow=True),
    Row("kill_gil", "kill to gone: GIL held", "kills", "ms"),
    Row("kill_hook", "kill to gone: hung exit hook", "kills", "ms"),
    Row("terminate_hook", "`__ray_terminate__` to gone: hung exit hook", "kills", "ms", slow=True),
    Row("cold", "cold run: import, init, one task, shutdown", "programs", "ms", 8, POOLS),
    Row("fixture", "pytest fixture: set-up, one task, teardown", "programs", "ms", runtimes=OURS),
    Row("memory", "memory with two workers, PSS", "programs", "MB", 7, POOLS),
    Row("pandas_actors", "8 new actors that use pandas", "warm", "ms", 6, slow=True, needs="pandas"),
    Row("pandas_tasks", "12 pandas tasks with `max_calls=1`", "warm", "ms", 8, slow=True, needs="pandas"),
    Row("pandas_memory", "memory with 20 pandas actors, PSS", "warm", "MB", slow=True, needs="pandas"),
    Row("index", "whole program: inverted index", "programs", "s", slow=True),
    Row("parameter_server", "whole program: parameter server", "programs", "s", slow=True),
    Row(
        "embeddings",
        "whole program: embedding 3,000 texts",
        "programs",
        "s",
        slow=True,
        needs="sentence_transformers",
    ),
)
