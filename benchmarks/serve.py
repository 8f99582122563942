"""Sends GETs to the same applications on tinyray.serve and on Ray Serve, and checks every answer."""

import argparse
import asyncio
import itertools
import os
import signal
import statistics
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter
from typing import NamedTuple
from unittest import mock

import httptools

from benchmarks import isolation, report
from benchmarks.launch import launch
from benchmarks.measure import BenchmarkError, check, wait_until
from benchmarks.ports import reserved_port

SERVER = Path(__file__).parent / "scripts" / "echo_server.py"
CONNECTIONS = (1, 32)
ROWS = {"plain": 1, "fastapi": 1, "chain": 1, "stream": 10}  # with how often an answer has the number
# On a busy machine, Ray would give up on its own start.
RAY_PATIENCE = {"RAY_raylet_start_wait_time_s": "120", "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60"}
# Each contender's engine, and the variables that it runs with.
CONTENDERS = {
    "tinyray": ("tinyray", {}),
    "ray": ("ray", RAY_PATIENCE),
    "ray-tuned": ("ray", RAY_PATIENCE | {"RAY_SERVE_THROUGHPUT_OPTIMIZED": "1"}),
}


class Sample(NamedTuple):
    rate: float
    p99_ms: float


class _Response:
    """What httptools fills in. A full client would take more of the CPUs than the servers do."""

    def __init__(self) -> None:
        self.body, self.is_complete = b"", False

    def on_body(self, chunk: bytes) -> None:
        self.body += chunk

    def on_message_complete(self) -> None:
        self.is_complete = True


async def _converse(port: int, row: str, numbers: Iterator[int], end: float, latencies: list[float]) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    while (sent := perf_counter()) < end:
        number = b"%d" % next(numbers)
        writer.write(b"GET /?n=%s HTTP/1.1\r\nHost: localhost\r\n\r\n" % number)
        parser = httptools.HttpResponseParser(response := _Response())
        while not response.is_complete:
            if not (data := await reader.read(65536)):
                raise BenchmarkError("the server closed a connection")
            parser.feed_data(data)
        latencies.append(perf_counter() - sent)
        check((parser.get_status_code(), response.body), (200, number * ROWS[row]))
    writer.close()


async def _load(port: int, row: str, connections: int, seconds: float) -> Sample:
    latencies: list[float] = []
    numbers, start = itertools.count(), perf_counter()
    async with asyncio.timeout(seconds + 60):
        await asyncio.gather(
            *(_converse(port, row, numbers, start + seconds, latencies) for _ in range(connections))
        )
    rate = len(latencies) / (perf_counter() - start)
    return Sample(rate, 1000 * sorted(latencies)[int(0.99 * len(latencies))])


def _measure(contender: str, row: str, seconds: float) -> Iterator[tuple[int, Sample]]:
    engine, variables = CONTENDERS[contender]
    port = reserved_port()
    with mock.patch.dict(os.environ, variables), launch(engine, SERVER, engine, str(port), row) as server:
        wait_until(
            lambda: "serving\n" in server.output() or server.process.poll() is not None, contender, 400
        )
        if server.process.poll() is not None:
            raise server.error(f"{contender} did not start")
        asyncio.run(_load(port, row, max(CONNECTIONS), seconds / 2))  # to warm up
        for connections in CONNECTIONS:
            yield connections, asyncio.run(_load(port, row, connections, seconds))


def _has_ray_serve() -> bool:
    return all(find_spec(package) for package in ("ray", "fastapi", "aiohttp_cors"))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serve", description=__doc__)
    parser.add_argument("--engines", nargs="+", choices=list(CONTENDERS), default=list(CONTENDERS))
    parser.add_argument("--rows", nargs="+", choices=list(ROWS), default=list(ROWS))
    parser.add_argument("--rounds", type=int, default=2, choices=range(1, 100), metavar="N")
    parser.add_argument("--seconds", type=float, default=2, help="for each row, in each round")
    options = parser.parse_args()
    if not 0.1 <= options.seconds <= 600:
        parser.error("--seconds must be from 0.1 to 600")
    network_error = isolation.leave_network()
    if options.engines != ["tinyray"]:
        if not _has_ray_serve():
            sys.exit("Install 'ray[serve]==2.61.0', or pass --engines tinyray.")
        if network_error:
            sys.exit(
                f"Ray probes outside addresses, and no loopback-only namespace can be made: {network_error}"
            )
    isolation.adopt_orphans()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C

    samples: dict[tuple[str, int, str], list[Sample]] = {}
    for _, row, contender in itertools.product(range(options.rounds), options.rows, options.engines):
        for connections, sample in _measure(contender, row, options.seconds):
            samples.setdefault((row, connections, contender), []).append(sample)

    print(report.method(options.rounds, options.seconds), end="\n\n")
    print("| row | connections | engine | requests a second | p99 latency, ms | tinyray's rate over this |")
    print("| --- | ---: | --- | ---: | ---: | ---: |")
    medians = {key: Sample(*map(statistics.median, zip(*rows, strict=True))) for key, rows in samples.items()}
    for row, connections, contender in itertools.product(options.rows, CONNECTIONS, options.engines):
        own, ours = medians[row, connections, contender], medians.get((row, connections, "tinyray"))
        ratio = f"{ours.rate / own.rate:.1f}x" if ours and ours is not own else ""
        print(f"| {row} | {connections} | {contender} | {own.rate:,.0f} | {own.p99_ms:.1f} | {ratio} |")


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
