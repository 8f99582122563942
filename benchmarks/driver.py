"""One engine's process. It measures each row that the runner sends, until it is sent None."""

import sys
from dataclasses import dataclass
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks.measure import CPUS, STORE_BYTES, check
from benchmarks.rows import PEERS


@dataclass
class Point:
    """Defined here so that its module is `__main__`, which workers cannot import."""

    x: int
    y: int


def _drive_peer(engine: str, runner: Connection) -> None:
    peers = import_module("benchmarks.xoscar_peer" if engine == "xoscar" else "benchmarks.peers")
    with peers.start(engine) as peer:
        for row, seconds in iter(runner.recv, None):
            runner.send(getattr(peers, row.name)(peer, seconds))


def _drive_runtime(engine: str, runner: Connection) -> None:
    import tinyray

    check(tinyray.__name__, "ray" if engine == "ray" else "tinyray")
    if engine == "baseline":  # it is linked into this folder
        check(Path(tinyray.__file__).parent.parent, Path.cwd())
    tinyray.init(address="local", num_cpus=CPUS, object_store_memory=STORE_BYTES, include_dashboard=False)
    for row, seconds in iter(runner.recv, None):
        runner.send(getattr(import_module(f"benchmarks.{row.module}"), row.name)(seconds))
    tinyray.shutdown()


if __name__ == "__main__":
    drive = _drive_peer if sys.argv[1] in PEERS else _drive_runtime
    drive(sys.argv[1], Connection(int(sys.argv[2])))
