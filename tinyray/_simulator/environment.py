"""What all simulated processes share: the clock, the network, the random source and the history."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from random import Random

from tinyray._simulator.history import History
from tinyray._simulator.machine import Host, Process
from tinyray._simulator.network import Network
from tinyray._simulator.timeline import Timeline
from tinyray._wire.loop import Loop


class Environment:
    def __init__(self, loop: Loop, history: History, random: Random) -> None:
        self.loop = loop
        self.history = history
        self.random = random
        self.timeline = Timeline()
        self.network = Network(history, self.timeline, random)
        self.processes: list[Process] = []  # by pid
        loop.spawn(self.timeline.run)

    def new_process(self, host: Host, name: str) -> Process:
        process = Process(self.history, self.timeline, self.network.resume, host, name, len(self.processes))
        self.processes.append(process)
        return process

    def spawn(self, process: Process, main: Callable[[Loop], Awaitable[object]]) -> None:
        self.loop.spawn(process.run, main)
