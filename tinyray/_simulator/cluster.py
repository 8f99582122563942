"""A simulated cluster: the real GCS and raylets, each in a simulated process on a simulated host."""

from __future__ import annotations

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping
from random import Random

import trio

from tinyray._gcs.gcs import Gcs
from tinyray._model.resources import to_amounts
from tinyray._model.specs import WorkerBoot
from tinyray._raylet.raylet import NodeOptions, Raylet, start_raylet
from tinyray._simulator.environment import Environment
from tinyray._simulator.head import ADDRESS, Head
from tinyray._simulator.history import History
from tinyray._simulator.machine import Host, Process
from tinyray._simulator.network import MemoryTransport
from tinyray._wire.loop import Loop

_START_SECONDS = (0.001, 0.005, 0.03)


class Node:
    """A host and its raylet. It is also that raylet's launcher, and so starts its workers."""

    raylet: Raylet

    def __init__(self, world: Cluster, resources: Mapping[str, float]) -> None:
        self.host = Host(world.history.label("node"))
        self.process = world.new_process(self.host, self.host.name)
        self.resources = to_amounts(resources)
        self.has_joined = trio.Event()
        self.was_harmed = False
        self._world = world

    @property
    def id(self) -> str:
        return self.raylet.node.ref.id

    async def run(self, loop: Loop) -> None:
        world = self._world
        options = NodeOptions(
            self.resources,
            world.store_bytes,
            is_head=False,
            hostname=self.host.name,
            spill_directory=tempfile.gettempdir() if world.can_spill else None,
        )
        transport = MemoryTransport(world.network, self.process)
        self.raylet = await start_raylet(loop, transport, self, world.random, ADDRESS, options)
        self._loop = loop
        world.history.alias(self.id, self.host.name)
        world.nodes.append(self)
        self.has_joined.set()
        await self.raylet.stopped.wait()

    def launch(self, boot: WorkerBoot) -> Process:
        world = self._world
        process = world.new_process(self.host, world.history.label("worker", boot.worker_id))
        world.workers[process] = boot
        world.history.note(self.process, "starts", process, "for", boot.job)

        async def main(loop: Loop) -> None:
            await world.timeline.sleep(world.random.choice(_START_SECONDS))
            await world.run_worker(loop, process, boot)

        world.spawn(process, main)
        if not self.process.is_alive:  # it died in this very step
            process.crash()
        return process

    async def end_job(self, job_id: str) -> None:
        """A real launcher ends the job's templates here. The simulator has none."""

    async def await_exit(self, pid: int) -> None:
        await self._world.processes[pid].wait()

    def cut_off(self) -> None:
        self._world.history.note(self.process, "is cut off")
        self.host.is_cut_off = self.was_harmed = True

    def crash(self) -> None:
        """The workers go with their raylet. A driver on its host does not."""
        self.was_harmed = True
        for process in list(self.host.processes):
            if process is self.process or process in self._world.workers:
                process.crash()

    def remove(self, *, graceful: bool) -> None:
        self._world.history.note(self.process, "is removed", "gracefully" if graceful else "")
        self.was_harmed = True
        self._loop.spawn(lambda: self.raylet.stop(graceful=graceful))

    def lose(self, *, silently: bool) -> None:
        """A host that goes silently does not even close its connections."""
        self._world.history.note(self.process, "is lost", "silently" if silently else "")
        self.host.is_up, self.was_harmed = False, True
        self.host.is_cut_off = silently
        for process in list(self.host.processes):
            process.crash()


class Cluster(Environment, ABC):
    head: Head

    def __init__(self, loop: Loop, history: History, random: Random) -> None:
        super().__init__(loop, history, random)
        self.nodes: list[Node] = []
        self.workers: dict[Process, WorkerBoot] = {}
        self.store_bytes = 16 << 20  # of each node that joins from now on
        self.can_spill = False
        self.is_faultless = True
        self.had_lossy_network = False
        self.long_tasks_end = trio.Event()

    @abstractmethod
    async def run_worker(self, loop: Loop, process: Process, boot: WorkerBoot) -> None: ...

    @property
    def gcs(self) -> Gcs:
        return self.head.gcs

    async def start_head(self, *, durable: bool = False) -> None:
        self.head = Head(self, durable=durable)
        self.loop.spawn(self.head.keep_running)
        await self.head.first_started.wait()

    async def add_nodes(self, *all_resources: Mapping[str, float]) -> list[Node]:
        nodes = [Node(self, resources) for resources in all_resources]
        for node in nodes:
            self.spawn(node.process, node.run)
        for node in nodes:
            await node.has_joined.wait()
        return nodes

    def is_member(self, node_id: str) -> bool:
        node = self.gcs.nodes.all.get(node_id)
        return node is not None and node.alive

    def heal(self) -> None:
        self.history.note("the faults stop")
        self.had_lossy_network = self.network.tamper is not None
        self.network.tamper = None
        if self.head.storage:
            self.head.storage.is_reachable = True
        for node in self.nodes:
            node.host.is_cut_off = node.host.is_cut_off and not node.host.is_up
        for process in self.processes:
            process.thaw()
        self.network.resume()
