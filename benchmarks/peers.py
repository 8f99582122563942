"""The rows of small calls on other libraries, and on a bare socket: the floor for any runtime."""

import multiprocessing
import pickle
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from benchmarks.measure import BATCH, CPUS, check, latency_us, rate

WINDOW = 100  # requests in one write; the replies to them fit in the socket's buffer


class Peer(NamedTuple):
    call: Callable[[int], int]
    call_many: Callable[[range], list[int]]


def increment(number: int) -> int:
    return number + 1


@contextmanager
def _executor() -> Iterator[Peer]:
    with ProcessPoolExecutor(CPUS) as pool:
        yield Peer(
            lambda number: pool.submit(increment, number).result(),
            lambda numbers: list(pool.map(increment, numbers)),
        )


@contextmanager
def _pool() -> Iterator[Peer]:
    with multiprocessing.Pool(CPUS) as pool:
        yield Peer(
            lambda number: pool.apply(increment, (number,)),
            # One call for each item, as on the other engines: by default `map` merges them into chunks.
            lambda numbers: pool.map(increment, numbers, chunksize=1),
        )


def _serve(sock: socket.socket) -> None:
    with sock.makefile("rb") as requests:
        while requests.peek(1):
            sock.sendall(pickle.dumps(increment(pickle.load(requests))))


@contextmanager
def _socket() -> Iterator[Peer]:
    ours, theirs = socket.socketpair()
    server = multiprocessing.Process(target=_serve, args=(theirs,), daemon=True)
    server.start()
    theirs.close()

    def call(number: int) -> int:
        ours.sendall(pickle.dumps(number))
        return int(pickle.load(replies))

    def call_many(numbers: range) -> list[int]:
        results: list[int] = []
        for start in range(0, len(numbers), WINDOW):
            window = numbers[start : start + WINDOW]
            ours.sendall(b"".join(map(pickle.dumps, window)))
            results.extend(pickle.load(replies) for _ in window)
        return results

    with ours, ours.makefile("rb") as replies:
        yield Peer(call, call_many)
        ours.shutdown(socket.SHUT_WR)
    server.join()


@contextmanager
def _frisky() -> Iterator[Peer]:
    from frisky import LocalCluster

    with LocalCluster(CPUS, 1, processes=True) as cluster, cluster.get_client() as client:
        yield Peer(
            lambda number: client.submit(increment, number).result(),
            lambda numbers: client.gather([client.submit(increment, number) for number in numbers]),
        )


def start(engine: str) -> AbstractContextManager[Peer]:
    return {"executor": _executor, "pool": _pool, "frisky": _frisky, "socket": _socket}[engine]()


def task(peer: Peer, seconds: float) -> list[float]:
    return rate(lambda: check(peer.call(1), 2), seconds)


def task_p50(peer: Peer, seconds: float) -> list[float]:
    return latency_us(lambda: check(peer.call(1), 2), seconds, 50)


def task_p99(peer: Peer, seconds: float) -> list[float]:
    return latency_us(lambda: check(peer.call(1), 2), seconds, 99)


def task_batch(peer: Peer, seconds: float) -> list[float]:
    expected = list(range(1, BATCH + 1))
    return rate(lambda: check(peer.call_many(range(BATCH)), expected), seconds, BATCH)
