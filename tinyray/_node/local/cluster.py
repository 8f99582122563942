"""An embedded cluster that launches threads."""

from __future__ import annotations

import logging
import os
import signal
import threading
from typing import cast

import trio

from tinyray._model.claims import Claims
from tinyray._model.settings import Settings
from tinyray._model.specs import WorkerBoot
from tinyray._node.embedded import EmbeddedCluster
from tinyray._node.local.runner import ThreadRunner
from tinyray._process import gpu
from tinyray._process.tree import ProcessTree
from tinyray._raylet.launcher import ForkLauncher
from tinyray._raylet.launching import Exit, Launcher
from tinyray._wire import messages as m
from tinyray._wire.loop import Loop, open_loop
from tinyray._worker.main import join

_UNWIND_SECONDS = 0.1  # a thread that takes longer is left to itself

logger = logging.getLogger("tinyray")


class LocalCluster(EmbeddedCluster):
    def __init__(self, settings: Settings) -> None:
        super().__init__(cast(ProcessTree, None), settings)  # nothing is forked
        self._visible_gpus = os.environ.get(gpu.VARIABLE)

    def close(self) -> None:
        try:
            super().close()
        finally:  # work with GPUs has set it for the whole process
            os.environ.pop(gpu.VARIABLE, None)
            if self._visible_gpus is not None:
                os.environ[gpu.VARIABLE] = self._visible_gpus

    def launcher(self, loop: Loop) -> Launcher:
        return _ThreadLauncher(loop, self._tree)


class _ThreadLauncher:
    def __init__(self, loop: Loop, tree: ProcessTree) -> None:
        self._loop = loop
        self.await_exit = ForkLauncher(loop, tree).await_exit

    async def end_job(self, job_id: str) -> None:
        """Threads need no template."""

    def launch(self, boot: WorkerBoot) -> _ThreadProcess:
        process = _ThreadProcess()
        self._loop.spawn(process.live, boot)
        return process


class _ThreadProcess:
    def __init__(self) -> None:
        self.claims = Claims(self._seek)
        self._offset = 0
        self._seeking = threading.Lock()
        self._life = trio.CancelScope()
        self._exit = Exit(None, signal.SIGKILL, killed=True)
        self._ended = trio.Event()

    def _seek(self, change: int, whence: int) -> int:
        with self._seeking:
            self._offset += change
            return self._offset

    async def live(self, boot: WorkerBoot) -> None:
        async with open_loop() as loop:
            runner = await join(loop, boot, self.claims, ThreadRunner)
            runner.start()
            if boot.job.environment:
                logger.warning("runtime_env has no effect in local mode: all workers share this process")
                loop.spawn(
                    runner.core.directory.tell_node, boot.node.ref, m.RegisterWorker(runner.core.me.peer)
                )
            try:
                with self._life:
                    await runner.ending.wait()
                    self._exit = Exit(runner.exit_code, None, killed=False)
            finally:
                runner.kill()
            with trio.move_on_after(_UNWIND_SECONDS):
                while runner.threads:
                    await trio.sleep(0.001)
        runner.core.close(wait=False)
        self._ended.set()

    def kill_after(self, seconds: float) -> None:
        self._life.deadline = min(self._life.deadline, trio.current_time() + seconds)

    async def wait(self) -> Exit:
        await self._ended.wait()
        return self._exit

    def close(self) -> None:
        """Its loop has closed all that it had."""
