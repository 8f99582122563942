"""One session's simulated cluster: it starts work, cancels it, and ends what a dead process owned."""

from __future__ import annotations

import weakref
from collections import Counter
from typing import Any

from tinyray._api.options import Options
from tinyray._core_worker.ref import ObjectRef
from tinyray._model.death import Death
from tinyray.exceptions import TaskCancelledError
from tinyray.testing._explore.activities import Process
from tinyray.testing._explore.actors import Actors
from tinyray.testing._explore.calls import Calls
from tinyray.testing._explore.crashes import Crashes
from tinyray.testing._explore.nodes import Nodes
from tinyray.testing._explore.objects import Object, Store, check_ref, pack
from tinyray.testing._explore.proxies import SimulatedGenerator
from tinyray.testing._explore.scheduler import Scheduler
from tinyray.testing._explore.tasks import Tasks
from tinyray.testing._explore.time_limits import TimeLimits
from tinyray.testing._explore.trace import here, show_arguments
from tinyray.testing._explore.work import Actor, Arguments, Call, Stream, current_call


class Cluster:
    def __init__(self, scheduler: Scheduler, store: Store, nodes: Nodes, crashes: Crashes) -> None:
        self.scheduler = scheduler
        self.store = store
        self.nodes = nodes
        self.calls = Calls(scheduler, store, nodes, crashes)
        self.limits = TimeLimits(scheduler, self.cancel_descendants)
        self.tasks = Tasks(scheduler, nodes, self.calls, self.limits, self.end_process)
        self.actors = Actors(scheduler, nodes, self.calls, self.limits, self.end_process)
        self.variables: dict[str, str] = {}  # of the job's runtime_env
        self._counts: Counter[str] = Counter()

    def label(self, name: str) -> str:
        self._counts[name] += 1
        return f"{name}#{self._counts[name]}"

    def note(self, action: str) -> None:
        """Add to the trace what the running code does, and where."""
        call = current_call.get()
        self.scheduler.note(f"{call.label if call else self.scheduler.current.process.name} {action}{here()}")

    def pack_arguments(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        values, keywords, refs = list(args), dict(kwargs), []
        items: list[tuple[Any, Any]] = [*enumerate(args), *kwargs.items()]
        for key, value in items:
            if isinstance(value, ObjectRef):
                check_ref(value)
                refs.append((key, value))
                (values if isinstance(key, int) else keywords)[key] = None
        return Arguments(pack((values, keywords), "the arguments of ", name), refs)  # type: ignore[arg-type]

    def variables_for(self, options: Options) -> dict[str, str]:
        inherited = self.scheduler.current.process.variables or self.variables
        environment = options.get("runtime_env") or {}
        for field in sorted(name for name in environment if name != "env_vars" and environment[name]):
            self.scheduler.refuse(f"a runtime_env with {field!r}")
        return {**inherited, **environment.get("env_vars", {})}

    def new_call(
        self, name: str, actor: Actor | None, options: Options, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Call:
        scheduler = self.scheduler
        arguments = self.pack_arguments(name, args, kwargs)
        call = Call(self.label(name), scheduler.new_key(), scheduler.current.process, options, arguments)
        call.name, call.actor = options.get("name") or name, actor
        target = f" on {actor.label}" if actor and self._counts[actor.interface.class_name] > 1 else ""
        self.note(f"calls {call.label}({show_arguments(args, kwargs)}){target}")
        return call

    def submit(self, call: Call) -> Any:
        """Return what `.remote()` returns."""
        count = call.options.get("num_returns", 1)
        number = 1 if isinstance(count, str) else count
        call.returns = [Object(self.store, call.owner, call.label, call) for _ in range(number)]
        refs = [made.ref_in(call.owner) for made in call.returns]
        result: Any = refs[0] if number == 1 else refs or None
        if count == "streaming":
            call.stream = Stream()
            result = SimulatedGenerator(call, refs[0])
            call.stream.reader = weakref.ref(result)
        self.calls.add(call)
        (self.actors if call.actor else self.tasks).enqueue(call)
        parent = call.parent
        is_unwanted = parent and parent.is_cancelled and parent.activity and parent.activity.interrupt
        if is_unwanted or (call.nursery and call.nursery.is_stopping):
            self.cancel(call, force=False)
        return result

    def cancel(self, call: Call, *, force: bool) -> None:
        if call.is_settled:
            return
        was_cancelled, call.is_cancelled = call.is_cancelled, True
        error = TaskCancelledError("the task was cancelled")
        if call.actor and not call.is_started:
            self.actors.withdraw(call)
            self.calls.fail(call, error)
        elif not call.actor and (force or not call.is_started):
            self.tasks.abort(call, error)
        elif call.interrupt and not was_cancelled:
            call.interrupt()

    def cancel_descendants(self, call: Call, *, force: bool = False) -> None:
        for one in [one for one in self.calls.pending if one.descends_from(call)]:
            self.cancel(one, force=force)

    def end_process(self, process: Process) -> None:
        self.scheduler.kill(process)
        self.store.failure_count += 1
        for call in [call for call in self.calls.pending if call.owner is process]:
            if not (call.actor and call.is_started):
                self.cancel(call, force=True)
        for actor in [actor for actor in self.actors.living if actor.owner is process]:
            if not actor.is_detached:
                self.actors.end(actor, Death("owner_died"))

    def close(self) -> None:
        """The job has ended, and the cluster with it."""
        self.store.is_closed = True
        for process in self.scheduler.processes.values():
            if process is not self.scheduler.driver:
                self.scheduler.kill(process)
