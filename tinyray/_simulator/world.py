"""A simulated cluster with programs to run on it, and the checkers that watch them."""

from __future__ import annotations

from random import Random

from tinyray._model.specs import WorkerBoot
from tinyray._simulator.checkers import Checkers
from tinyray._simulator.cluster import Cluster, Node
from tinyray._simulator.driver import SimulatedDriver
from tinyray._simulator.history import History
from tinyray._simulator.machine import Process
from tinyray._simulator.user import Program
from tinyray._simulator.worker import SimulatedWorker
from tinyray._wire.loop import Loop


class World(Cluster):
    def __init__(self, loop: Loop, history: History, random: Random) -> None:
        super().__init__(loop, history, random)
        self.drivers: list[SimulatedDriver] = []
        self.checkers = Checkers(self)

    async def run_worker(self, loop: Loop, process: Process, boot: WorkerBoot) -> None:
        await SimulatedWorker(loop, self.checkers, process, boot).run()

    def start_job(self, node: Node, program: Program) -> SimulatedDriver:
        process = self.new_process(node.host, self.history.label("driver"))
        self.drivers.append(driver := SimulatedDriver(self.checkers, process, program))
        self.spawn(process, driver.run)
        return driver
