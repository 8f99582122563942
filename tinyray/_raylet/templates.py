"""Which workers are forked from a template that has loaded their libraries, and how long one is kept."""

from __future__ import annotations

import json
import logging
import math
import signal
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import trio

from tinyray._model.environments import READ_AT_START, Environment
from tinyray._model.specs import WorkerBoot
from tinyray._raylet.child import Child
from tinyray._wire.loop import Loop

_MOST_TEMPLATES = 8
_IDLE_SECONDS = 60
_LEAST_SETUP_SECONDS = 30  # under a shorter limit, the time of the imports could fail a set-up
_HARMLESS_FIELDS = {"env_vars", "working_dir", "py_modules", "excludes", "preload_modules", "config"}

logger = logging.getLogger("tinyray")


@dataclass(eq=False)
class _Template:
    boot: WorkerBoot  # of its first worker
    process: Child
    workers: int = 0
    life: trio.CancelScope = field(default_factory=trio.CancelScope)

    def suits(self, boot: WorkerBoot) -> bool:
        """A submodule that it lacks is quickly loaded by the worker."""
        ours, theirs = ((b.job.origin, b.job.environment, b.thread_limit) for b in (self.boot, boot))
        return ours == theirs and _packages(boot) <= _packages(self.boot) and not self.life.cancel_called


class Templates:
    def __init__(self, loop: Loop, start: Callable[[WorkerBoot], Child]) -> None:
        self._loop = loop
        self._start = start
        self._templates: dict[int, _Template] = {}  # the least recently used is first

    def key_for(self, boot: WorkerBoot) -> int | None:
        """None for a plain worker. The spawner also makes a plain one if the template has failed."""
        if not (boot.warm_imports and _allows_template(boot.job.environment)):
            return None
        suited = (template for template in self._templates.values() if template.suits(boot))
        template = min(suited, key=lambda template: len(_packages(template.boot)), default=None)
        if template is None:
            kept = [template for template in self._templates.values() if not template.life.cancel_called]
            if len(kept) >= _MOST_TEMPLATES:
                min(kept, key=lambda template: template.workers > 0).life.cancel()
            template = _Template(boot, self._start(boot))
            self._loop.spawn(self._keep, template)
        self._templates.pop(key := template.process.key, None)
        self._templates[key] = template
        return key

    def in_use_until(self, key: int | None, worker_ends: Callable[[], Awaitable[object]]) -> None:
        """Keep a template while it has workers: it shares nearly all its memory with them."""

        async def hold(template: _Template) -> None:
            template.workers += 1
            template.life.deadline = math.inf
            await worker_ends()
            template.workers -= 1
            if not template.workers:
                template.life.deadline = trio.current_time() + _IDLE_SECONDS

        if key is not None:
            self._loop.spawn(hold, self._templates[key])

    async def end(self, job_id: str) -> None:
        ending = [t for t in self._templates.values() if job_id in (t.boot.job.id, t.boot.job.origin)]
        for template in ending:
            template.life.cancel()
        for template in ending:
            await template.process.wait()

    async def _keep(self, template: _Template) -> None:
        with template.life:
            status = await template.process.wait()
            # Unless somebody else killed it, a new one would fail too. So its entry stays, to prevent that.
            if status.killed or status.signal != signal.SIGKILL:
                logger.warning(
                    "workers are not warm, and will import %s themselves: %s",
                    ", ".join(sorted(_packages(template.boot))),
                    status.error or "it ended during the imports",
                )
                await trio.sleep_forever()
        template.life.cancel()
        template.process.kill_after(0)
        await template.process.wait()
        del self._templates[template.process.key]


def _packages(boot: WorkerBoot) -> set[str]:
    return {module.partition(".")[0] for module in boot.warm_imports}


def _allows_template(environment: Environment | None) -> bool:
    """Not if the worker becomes another interpreter, or has a hook that may expect to run before imports."""
    if environment is None:
        return True
    fields = json.loads(environment.text)
    if any(map(READ_AT_START.fullmatch, fields.get("env_vars", ()))):
        return False
    return fields.keys() <= _HARMLESS_FIELDS and environment.setup_seconds >= _LEAST_SETUP_SECONDS
