"""SIGKILLs and replaces a head again and again under load, and fails if that cost anything.

    python -m benchmarks.head_replacement [--rounds 20] [--storage sqlite redis]

The autoscaler's nodes hold counters. Meanwhile threads call the counters, run tasks, create and kill
actors, and write keys. Each new head has an empty home directory.
"""

import argparse
import contextlib
import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tinyray
from benchmarks.measure import BenchmarkError, check, wait_until
from benchmarks.ports import reserved_port
from tinyray.experimental import internal_kv as kv

NODES = 2
LIMIT_S = 10
PATIENCE_S = 60
PAUSE_S = 0.005  # between the steps of one load, which leaves a small machine the time to start a head

AUTOSCALING = f"""
[node_types.worker]
min_nodes = {NODES}
max_nodes = {NODES + 2}
num_cpus = 2
resources = {{ slot = 1, worker = 100 }}
"""


@tinyray.remote(resources={"worker": 1}, num_cpus=0)
class Counter:
    def __init__(self):
        self.count = 0

    def add(self):
        self.count += 1
        return self.count

    def identity(self):
        return tinyray.get_runtime_context().get_node_id(), os.getpid()


@tinyray.remote
def double(number):
    return 2 * number


def get(refs):
    return tinyray.get(refs, timeout=PATIENCE_S)


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def open_storage(kind: str, folder: Path):
    if kind == "sqlite":
        yield f"sqlite://{folder}/gcs.db"
        return
    port = reserved_port()
    options = f"--bind 127.0.0.1 --port {port} --appendonly yes --appendfsync always".split()
    with subprocess.Popen([f"{kind}-server", *options], cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: listens(port), "the server")
            yield f"redis://127.0.0.1:{port}"
        finally:
            server.kill()


class Heads:
    def __init__(self, folder: Path, storage: str) -> None:
        self.port = reserved_port()
        self.homes: list[Path] = []
        self._folder = folder
        self._options = ["--port", str(self.port), "--storage", storage, "--storage-namespace", "shown"]
        self._options += ["--num-cpus", "0", "--autoscale", str(folder / "nodes.toml")]
        (folder / "nodes.toml").write_text(AUTOSCALING)

    def start(self) -> None:
        self.homes.append(home := self._folder / f"head-{len(self.homes)}")
        with open(home.with_suffix(".log"), "w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "tinyray", "start", "--head", "--block", *self._options],
                env={**os.environ, "TINYRAY_HOME": str(home)},
                stdout=log,
                stderr=log,
            )

    def kill(self) -> None:
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()

    def autoscaler_actions(self) -> int:
        logs = "".join(home.with_suffix(".log").read_text() for home in self.homes)
        return sum(logs.count(f"the autoscaler {deed}") for deed in ("starts", "ends", "has drained"))

    def close(self) -> None:
        self.kill()
        for home in self.homes:
            if any(home.glob("nodes/*")):
                command = [sys.executable, "-m", "tinyray", "stop"]
                subprocess.run(
                    command, env={**os.environ, "TINYRAY_HOME": str(home)}, stdout=subprocess.DEVNULL
                )


def churn(step: int) -> None:
    actor = Counter.options(name="short-lived").remote()  # the name shows that the last one was killed
    _, pid = get(actor.identity.remote())
    tinyray.kill(actor, wait=True)
    check(Path(f"/proc/{pid}").exists(), False)


def worker_nodes() -> set[str]:
    return {node["NodeID"] for node in tinyray.nodes() if "worker" in node["Resources"]}


def replace_under_load(heads: Heads, rounds: int) -> tuple[list[float], dict[str, int]]:
    """Return the seconds from each SIGKILL until a new actor has answered, and each load's steps."""
    counters = [Counter.options(resources={"slot": 1}).remote() for _ in range(NODES)]
    identities = get([counter.identity.remote() for counter in counters])
    nodes = worker_nodes()
    check(heads.autoscaler_actions(), NODES)
    loads = {
        "counter calls": lambda step: check(get([c.add.remote() for c in counters]), [step + 1] * NODES),
        "tasks": lambda step: check(get(double.remote(step)), 2 * step),
        "keys": lambda step: check(kv._internal_kv_put(f"key-{step}", "value"), False),
        "actors": churn,
    }
    is_over = threading.Event()

    def repeat(load) -> int:
        step = 0
        while not is_over.wait(PAUSE_S):
            load(step)
            step += 1
        return step

    recoveries = []
    with ThreadPoolExecutor(len(loads)) as threads:
        running = {name: threads.submit(repeat, load) for name, load in loads.items()}
        try:
            for _ in range(rounds):
                killed_at = time.monotonic()
                heads.kill()
                heads.start()
                check(get(Counter.remote().add.remote()), 1)
                recoveries.append(time.monotonic() - killed_at)
                time.sleep(1.5)  # the autoscaler acts on what two of its rounds agree on
                check(worker_nodes(), nodes)
                check(get([counter.identity.remote() for counter in counters]), identities)
                check(heads.autoscaler_actions(), NODES)
        finally:
            is_over.set()
    steps = {name: future.result() for name, future in running.items()}
    check(get([counter.add.remote() for counter in counters]), [steps["counter calls"] + 1] * NODES)
    check(len(kv._internal_kv_list("key-")), steps["keys"])
    return recoveries, steps


def show(kind: str, rounds: int) -> float:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        heads = Heads(folder, stack.enter_context(open_storage(kind, folder)))
        heads.start()
        stack.callback(heads.close)
        wait_until(lambda: "is in the cluster" in (folder / "head-0.log").read_text(), "the first head")
        stack.enter_context(tinyray.init(f"127.0.0.1:{heads.port}"))
        try:
            seconds, steps = replace_under_load(heads, rounds)
        except Exception:
            for log in sorted(folder.rglob("*.log")):
                print(f"{log.relative_to(folder)}:\n{log.read_text()}", file=sys.stderr)
            raise
    print(
        f"{kind}: {rounds} replacements with the same nodes and pids, exact counts and no autoscaler action"
    )
    print(
        f"  recovery: median {statistics.median(seconds):.2f} s, {min(seconds):.2f} to {max(seconds):.2f} s"
    )
    print("  load: " + ", ".join(f"{count:,} {name}" for name, count in steps.items()), flush=True)
    return max(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument(
        "--storage", nargs="+", choices=["sqlite", "redis", "valkey"], default=["sqlite", "redis"]
    )
    parser.add_argument("--limit", type=float, default=LIMIT_S, help="the seconds that a recovery may take")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be 1 or more")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its nodes are stopped then too
    os.environ["TINYRAY_TOKEN"] = os.urandom(16).hex()
    slowest = max(show(kind, arguments.rounds) for kind in arguments.storage)
    if slowest > arguments.limit:
        raise BenchmarkError(f"a recovery took {slowest:.1f} s, and the limit is {arguments.limit:g} s")


if __name__ == "__main__":
    main()
