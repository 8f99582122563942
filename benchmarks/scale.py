"""Runs each limit at a tenth of its size and in full, and shows how time and memory grow.

python -m benchmarks.scale [CASE ...]
"""

import concurrent.futures
import multiprocessing
import sys
import time
from collections.abc import Callable

import psutil
import trio

import tinyray
from tinyray._model.resources import Affinity
from tinyray._simulator.simulation import play
from tinyray._simulator.user import ONE_CPU, User
from tinyray._simulator.world import World
from tinyray.cluster_utils import Cluster
from tinyray.util import as_completed, placement_group, remove_placement_group
from tinyray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

MOST_GROWTH = 15
NOISE_MEGABYTES = 2

Case = Callable[[int], object]  # it returns what it holds at its largest


@tinyray.remote
def echo(value: object = None) -> object:
    return value


@tinyray.remote
def add(*numbers: int) -> int:
    return sum(numbers)


@tinyray.remote
class Holder:
    def echo(self, value: int) -> int:
        return value


def check(got: object, wanted: object) -> None:
    if got != wanted:
        raise AssertionError(f"a wrong result: {str(got)[:80]}")


def queued_tasks(count: int) -> object:
    blockers = [tinyray.remote(time.sleep).remote(3600) for _ in range(2)]
    refs = [echo.remote(number) for number in range(count)]
    for blocker in blockers:
        tinyray.cancel(blocker)
    check(sum(tinyray.get(refs)), count * (count - 1) // 2)
    return refs


def ref_arguments(count: int) -> object:
    refs = [tinyray.put(1) for _ in range(count)]
    check(tinyray.get(add.remote(*refs)), count)
    check(tinyray.get(tinyray.remote(lambda refs: sum(tinyray.get(refs))).remote(refs)), count)
    return refs


def returns(count: int) -> object:
    refs = echo.options(num_returns=count).remote(range(count))
    check(tinyray.get(refs), list(range(count)))
    return refs


def stored_objects_in_one_get(count: int) -> object:
    refs = [tinyray.put(number.to_bytes(4) * 26_000) for number in range(count)]
    check([int.from_bytes(value[-4:]) for value in tinyray.get(refs)], list(range(count)))
    return refs


def floor_of_stored_objects(count: int) -> object:
    """The same bytes, written twice with no runtime: what memory costs when it is first used."""
    return [number.to_bytes(4) * 26_000 for number in range(2 * count)]


def chain_of_refs(count: int) -> object:
    ref = add.remote()
    for _ in range(count):
        ref = add.remote(ref, 1)
    check(tinyray.get(ref), count)
    return ref


def object_megabytes(count: int) -> object:
    import numpy

    ref = tinyray.put(numpy.ones(count << 20, numpy.uint8))
    check(tinyray.get(tinyray.remote(lambda array: (len(array), array[-1])).remote(ref)), (count << 20, 1))
    return ref


def actors(count: int) -> object:
    holders = [Holder.remote() for _ in range(count)]
    check(tinyray.get([holder.echo.remote(n) for n, holder in enumerate(holders)]), list(range(count)))
    return holders


def distinct_shapes(count: int) -> object:
    refs = [echo.options(memory=1000 + number).remote(number) for number in range(count)]
    check(tinyray.get(refs), list(range(count)))
    return refs


def pending_actors(count: int) -> object:
    """They wait for CPUs that another actor holds."""
    blocker = Holder.options(num_cpus=2).remote()
    check(tinyray.get(blocker.echo.remote(1)), 1)
    holders = [Holder.options(num_cpus=2).remote() for _ in range(count)]
    for holder in (*holders[:-1], blocker):
        tinyray.kill(holder)
    check(tinyray.get(holders[-1].echo.remote(1)), 1)
    return holders


def placement_groups(count: int) -> object:
    groups = [placement_group([{"memory": 1000 + number}]) for number in range(count)]
    check(all(group.wait(60) for group in groups), True)
    for group in groups:
        remove_placement_group(group)
    return groups


def pending_placement_groups(count: int) -> object:
    """Each gets its turn when the one before it is removed."""
    groups = [placement_group([{"CPU": 2}]) for _ in range(count)]
    for group in groups:
        check(group.wait(60), True)
        remove_placement_group(group)
    return groups


def draining_with_as_completed(count: int) -> object:
    refs = [echo.remote(number) for number in range(count)]
    check(sum(map(tinyray.get, as_completed(refs, yield_obj_refs=True))), count * (count - 1) // 2)
    return refs


def draining_with_wait(count: int) -> object:
    pending, total = [echo.remote(number) for number in range(count)], 0
    while pending:
        (ready,), pending = tinyray.wait(pending)
        total += tinyray.get(ready)
    check(total, count * (count - 1) // 2)
    return None


def floor_of_wait(count: int) -> object:
    """What its signature forces on `wait`, with no runtime: find repeats, and return a list of the rest."""
    pending = [object() for _ in range(count)]
    while pending:
        check(len(set(pending)), len(pending))
        pending = pending[1:]
    return None


def nodes(count: int) -> object:
    tinyray.shutdown()
    cluster = Cluster()
    ids = [cluster.add_node(num_cpus=1).node_id for _ in range(count)]
    cluster.connect()
    locate = tinyray.remote(lambda: tinyray.get_runtime_context().get_node_id())
    pins = (NodeAffinitySchedulingStrategy(node_id, soft=False) for node_id in ids)
    check(tinyray.get([locate.options(scheduling_strategy=pin).remote() for pin in pins]), ids)
    return cluster


async def where(user: User) -> str:
    return user.core.me.node.ref.id


def simulated_nodes(count: int) -> object:
    """A task on each node, and then the usual checks."""

    async def program(user: User) -> None:
        ids = [node.id for node in user.world.nodes]
        pins = (ONE_CPU.replace(affinity=Affinity(node_id, soft=False)) for node_id in ids)
        refs = [await user.submit(where, demand=pin) for pin in pins]
        answers.extend([await user.get(ref) == node_id for ref, node_id in zip(refs, ids, strict=True)])

    async def story(world: World) -> None:
        await world.start_head()
        driver = world.start_job((await world.add_nodes(*[{"CPU": 1}] * count))[0], program)
        while driver.is_busy:
            await trio.sleep(0.05)

    answers: list[bool] = []
    check(play(story, seed=0).violation, None)
    check(answers, [True] * count)
    return None


CASES: dict[Case, int] = {
    queued_tasks: 1_000_000,
    ref_arguments: 10_000,
    returns: 3_000,
    stored_objects_in_one_get: 10_000,
    floor_of_stored_objects: 10_000,
    chain_of_refs: 100_000,
    object_megabytes: 4_200,
    actors: 500,
    distinct_shapes: 2_000,
    pending_actors: 2_000,
    placement_groups: 2_000,
    pending_placement_groups: 2_000,
    draining_with_as_completed: 10_000,
    draining_with_wait: 10_000,
    floor_of_wait: 10_000,
    nodes: 50,
    simulated_nodes: 1000,
}
# The floors do not use tinyray, and each `wait` takes and returns a list of all that is left.
UNLIMITED = (floor_of_stored_objects, floor_of_wait, draining_with_wait)


def megabytes() -> float:
    """This process's peak, and what the others hold now."""
    with open("/proc/self/status") as status:
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024
    return (peak + sum(child.memory_full_info().pss for child in psutil.Process().children(True))) / 1e6


def measure(case: Case, size: int) -> tuple[float, float]:
    tinyray.init(num_cpus=2)
    tinyray.get([echo.remote(), echo.remote()])
    before, started = megabytes(), time.perf_counter()
    held = case(size)
    figures = time.perf_counter() - started, megabytes() - before
    tinyray.shutdown()
    if isinstance(held, Cluster):
        held.shutdown()
    return figures


def main() -> int:
    print("| limit | size | seconds | for a tenth | ratio | added MB | for a tenth |")
    print("| --- |" + " ---: |" * 6)
    too_steep = []
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh:
        for case, size in CASES.items():
            if sys.argv[1:] and case.__name__ not in sys.argv:
                continue
            (tenth_time, tenth_memory), (seconds, memory) = fresh.map(measure, [case] * 2, [size // 10, size])
            name = case.__name__.replace("_", " ")
            times = f"{seconds:.2f} | {tenth_time:.3f} | {seconds / tenth_time:.0f}"
            print(f"| {name} | {size:,} | {times} | {memory:.0f} | {tenth_memory:.0f} |", flush=True)
            growth = max(seconds / tenth_time, memory / max(tenth_memory, NOISE_MEGABYTES))
            if growth > MOST_GROWTH and case not in UNLIMITED:
                too_steep.append(name)
    if too_steep:
        print(f"Ten times the work cost more than {MOST_GROWTH} times as much in: {', '.join(too_steep)}")
    return bool(too_steep)


if __name__ == "__main__":
    sys.exit(main())
