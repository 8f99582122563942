"""Actors: their construction, the order of their calls, their restarts and their ends."""

from __future__ import annotations

import functools
import inspect
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

from tinyray._model.death import Cause, Death
from tinyray._worker.execution import _BUILTIN_METHODS, _method_of_class
from tinyray._worker.runner import exit_request_in
from tinyray._worker.tracebacks import describe
from tinyray.exceptions import ActorDiedError, ActorUnavailableError, ActorUnschedulableError
from tinyray.testing._explore import loops
from tinyray.testing._explore.activities import Process
from tinyray.testing._explore.calls import Calls, cancelled
from tinyray.testing._explore.code import load_class
from tinyray.testing._explore.nodes import Nodes
from tinyray.testing._explore.scheduler import Scheduler
from tinyray.testing._explore.tasks import exit_code, start_blocked_by
from tinyray.testing._explore.time_limits import TimeLimits
from tinyray.testing._explore.trace import origin_of, show_error
from tinyray.testing._explore.work import NO_ARGUMENTS, Actor, Call, Outcome, current_call

_ASKED_FOR = ("killed", "exited", "out_of_scope")  # causes of death that a nursery does not report


class Actors:
    def __init__(
        self,
        scheduler: Scheduler,
        nodes: Nodes,
        calls: Calls,
        limits: TimeLimits,
        end_process: Callable[[Process], None],
    ) -> None:
        self.living: dict[Actor, None] = {}
        self._limits = limits
        self._scheduler = scheduler
        self._nodes = nodes
        self._calls = calls
        self._end_process = end_process
        self._dead_instances: list[object] = []  # instances of killed actors, whose `__del__` must not run

    def create(self, actor: Actor) -> None:
        self.living[actor] = None
        if actor.demand.is_pinned and not actor.demand.nodes:
            self.end(actor, Death("unschedulable"))
        else:
            self._start(actor)

    def find(self, name: str, namespace: str) -> Actor | None:
        named = (a for a in self.living if a.options.get("name") == name and a.namespace == namespace)
        return next((actor for actor in named if not actor.ending), None)

    def _start(self, actor: Actor) -> None:
        scheduler, key = self._scheduler, hash((actor.key, actor.attempt))
        process = actor.process = scheduler.new_process(actor.label, key, actor.variables)
        process.work, process.on_exit = actor, functools.partial(self._on_exit, actor)
        process.has_threads = sum(actor.limits.values()) > 1 and not actor.backend
        actor.running, actor.event_loops = dict.fromkeys(actor.limits, 0), {}
        scheduler.add_thread(
            process,
            functools.partial(self._boot, actor, process),
            lambda: actor.arguments.are_ready() and self._nodes.find_room(actor.demand),
            key,
        ).waits_for = lambda: start_blocked_by(actor)
        if not actor.is_detached:
            scheduler.add_action(
                process,
                lambda: self.retire(actor, "out_of_scope"),
                lambda: not (actor.calls or actor.handle_object.is_referenced()),
                key + 1,
            )

    # Construction

    def _boot(self, actor: Actor, process: Process) -> None:
        self._calls.take_room(actor)
        if not actor.backend:
            try:
                self._construct(actor, process)
            except BaseException as error:
                self._construction_failed(actor, error)
            self._mark_up(actor)
            return

        async def construct() -> None:
            try:
                if rest := self._construct(actor, process):
                    await rest
            except BaseException as error:
                self._construction_failed(actor, error)
            self._mark_up(actor)

        def before_round() -> None:
            if any(actor.running.values()):
                self._calls.maybe_crash("at an await")

        for group in actor.limits:
            loop = actor.event_loops[group] = loops.ActorLoop(self._scheduler, actor.backend, before_round)
            serve = functools.partial(loop.serve, functools.partial(self._obey_exit, actor))
            self._scheduler.add_thread(process, serve).group = actor.key
        self._scheduler.wait(lambda: all(loop.start for loop in actor.event_loops.values()))
        actor.event_loops[""].start(construct)

    def _construct(self, actor: Actor, process: Process) -> Awaitable[object] | None:
        if actor.attempt:
            self._scheduler.note(f"{actor.label} is constructed again")
        cls = load_class(actor.code, process)
        args, kwargs = actor.arguments.load(process)
        if not inspect.iscoroutinefunction(cls.__init__):
            actor.instance = cls(*args, **kwargs)
            return None
        actor.instance = cls.__new__(cls, *args, **kwargs)
        rest: Awaitable[object] = actor.instance.__init__(*args, **kwargs)
        return rest

    def _mark_up(self, actor: Actor) -> None:
        actor.is_up = True
        if not actor.restarts:
            actor.arguments = NO_ARGUMENTS

    def _construction_failed(self, actor: Actor, error: BaseException) -> None:
        self._scheduler.check_thread()
        if isinstance(error, SystemExit):
            actor.instance = None
            self._obey_exit(actor, error)
            return
        self._scheduler.note(f"the constructor of {actor.label} raises {show_error(error)}{origin_of(error)}")
        heading = f"{actor.interface.class_name}.__init__() failed"
        self.end(actor, Death("constructor_failed", detail="\n" + describe(error, heading)))
        self._scheduler.stop_if_dead()

    # Calls

    def enqueue(self, call: Call, *, is_retry: bool = False) -> None:
        actor = call.actor
        assert actor is not None
        if actor.death:
            self._fail_with(actor, call, may_have_run=False)
            return
        actor.calls[call] = None
        queue = actor.queues.setdefault((call.owner, call.group), [])
        queue.insert(0 if is_retry else len(queue), call)
        self._offer(actor, call, queue)

    def _offer(self, actor: Actor, call: Call, queue: list[Call]) -> None:
        group, limit, in_order = call.group, actor.limits[call.group], actor.interface.in_order

        def may_start() -> bool:
            if not actor.is_up or actor.running[group] >= limit or actor.ending:
                return False
            if queue[0] is call or in_order:
                return queue[0] is call and call.arguments.are_ready()
            return call is next((one for one in queue if one.arguments.are_ready()), None)

        def waits_for() -> str:
            return f"{actor.label} to take it" if call.arguments.are_ready() else start_blocked_by(call)

        assert actor.process is not None
        add = self._scheduler.add_action if actor.backend else self._scheduler.add_thread
        body = functools.partial(self._take, actor, call, queue)
        call.is_started, call.wait, call.process = False, None, actor.process
        call.activity = activity = add(actor.process, body, may_start, hash((call.key, call.attempt)))
        activity.name, activity.waits_for = call.label, waits_for
        activity.group, activity.is_actor_call = call.origin, True
        self._scheduler.defer_if_crowded(activity)

    def _take(self, actor: Actor, call: Call, queue: list[Call]) -> None:
        queue.remove(call)
        call.is_started = True
        actor.running[call.group] += 1
        if actor.backend:
            actor.event_loops[call.group].start(functools.partial(self._run_async, actor, call))
            return
        if actor.limits[call.group] > 1:
            self._scheduler.wait()  # threads take calls in order, but need not begin them so
        self._begin(actor, call)
        try:
            outcome: Outcome | None = self._calls.run(call, functools.partial(_method_of, actor, call))
        except BaseException as error:
            outcome = self._raised(actor, call, error)
        self._finish(actor, call, outcome)

    async def _run_async(self, actor: Actor, call: Call) -> None:
        outcome: Outcome | None = Outcome("is cancelled", cancelled())
        try:
            if not call.is_cancelled:
                with loops.cancellable() as call.interrupt:
                    self._begin(actor, call)
                    outcome = await self._calls.run_async(call, functools.partial(_method_of, actor, call))
        except BaseException as error:
            outcome = self._raised(actor, call, error)
        call.interrupt = None
        self._finish(actor, call, outcome)

    def _begin(self, actor: Actor, call: Call) -> None:
        current_call.set(call)
        self._calls.maybe_crash(f"before it runs {call.label}")
        self._scheduler.note(f"{call.label} starts" + " again" * bool(call.attempt))
        self._limits.start(call, functools.partial(self._kill_overdue, actor, call))

    def _kill_overdue(self, actor: Actor, call: Call, outcome: Outcome) -> None:
        del actor.calls[call]
        self.end(actor, Death("timed_out", "sigkill", signal=9), may_restart=not actor.ending)
        self._deliver(call, outcome._replace(is_retried=outcome.is_retried and not actor.death))

    def _raised(self, actor: Actor, call: Call, error: BaseException) -> Outcome | None:
        """A call with no outcome has ended its actor, and fails with it."""
        if request := exit_request_in(error):
            self._obey_exit(actor, request)
            return None
        return self._calls.raised(call, error)

    def _finish(self, actor: Actor, call: Call, outcome: Outcome | None) -> None:
        outcome = outcome and self._limits.finish(call, outcome)
        self._calls.checkpoint(f"after it has run {call.label}, before the result is delivered")
        actor.running[call.group] -= 1
        if outcome:
            del actor.calls[call]
            self._deliver(call, outcome)

    def _deliver(self, call: Call, outcome: Outcome) -> None:
        self._scheduler.note(f"{call.label} {outcome.text}")
        if outcome.is_retried and not call.is_settled and call.use_retry():
            self.enqueue(call, is_retry=True)
        else:
            self._calls.settle(call, outcome.result)

    def withdraw(self, call: Call) -> None:
        """Take back a call that has not started."""
        assert call.actor is not None
        self._scheduler.remove(call.activity)
        call.actor.queues[call.owner, call.group].remove(call)
        del call.actor.calls[call]

    # Ends

    def _obey_exit(self, actor: Actor, request: SystemExit) -> None:
        self._scheduler.check_thread()
        if code := exit_code(request):
            self._scheduler.note(f"{actor.label} ends its process")
            self._on_exit(actor, code, None)
            self._scheduler.stop_if_dead()
        self.retire(actor, "exited")

    def retire(
        self, actor: Actor, cause: Cause, grace: float | None = None, *, may_restart: bool = False
    ) -> None:
        """Let the running calls finish, and run the exit hook."""
        scheduler, process, began = self._scheduler, actor.process, self._scheduler.clock.now
        if actor.death or process is None:
            return

        def end(step: Any, code: int | None, signal: int | None) -> None:
            death = Death(cause, step, code, signal, scheduler.clock.now - began)
            self.end(actor, death, may_restart=may_restart)

        def leave() -> None:
            instance, actor.instance = actor.instance, None
            try:
                if inspect.iscoroutine(hook := getattr(instance, "__ray_shutdown__", lambda: None)()):
                    done: list[object] = []
                    actor.event_loops[""].start(functools.partial(_await_hook, hook, done))
                    scheduler.wait(lambda: done)
            except (Exception, SystemExit):
                traceback.print_exc()
            del instance
            end("exit_request", 0, None)

        if not actor.node:
            end("none", None, None)
            return
        scheduler.add_timer(
            process, lambda: end("sigkill", None, 9), self._limits.kill_timeout if grace is None else grace
        )
        if not actor.ending:
            actor.ending = cause
            scheduler.add_thread(process, leave, lambda: actor.is_up and not any(actor.running.values()))

    def _on_exit(self, actor: Actor, code: int | None, signal: int | None) -> None:
        death = Death(actor.ending or "crashed", exit_code=code, signal=signal)
        self.end(actor, death, may_restart=not actor.ending)

    def end(self, actor: Actor, death: Death, *, may_restart: bool = False) -> None:
        if actor.death:
            return
        process, was_up, calls = actor.process, actor.is_up, list(actor.calls)
        self._dead_instances.append(actor.instance)
        self._calls.free_room(actor)
        actor.instance, actor.is_up, actor.ending, actor.calls, actor.queues = None, False, None, {}, {}
        if may_restart and actor.restarts:
            actor.restarts -= actor.restarts > 0
            actor.attempt += 1
            self._start(actor)
        else:
            actor.death, actor.arguments = death, NO_ARGUMENTS
            del self.living[actor]
            if death.cause != "out_of_scope":
                self._scheduler.note(f"{actor.label} is dead: {death.cause.replace('_', ' ')}")
        for call in calls:
            was_sent = was_up and call.arguments.are_ready()
            if actor.death:
                self._fail_with(actor, call, may_have_run=was_sent or bool(call.attempt))
            elif not call.is_settled and (not was_sent or call.use_retry()):
                self.enqueue(call)
            else:
                text = f"a call on actor {actor.interface.class_name} was lost, and may have run"
                error = ActorUnavailableError(
                    f"{text}: it is restarting, because {death}", actor.handle_object.id.hex()
                )
                self._calls.fail(call, error, is_quiet=death.cause in _ASKED_FOR)
        if process:
            self._end_process(process)

    def _fail_with(self, actor: Actor, call: Call, *, may_have_run: bool) -> None:
        death, name = actor.death, f"actor {actor.interface.class_name}"
        assert death is not None
        if death.cause == "unschedulable":
            self._calls.fail(call, ActorUnschedulableError(f"{name} is pinned to a node where it cannot run"))
            return
        error = ActorDiedError(f"{name} is dead: {death}", actor.handle_object.id.hex(), death)
        error.may_have_run = may_have_run
        self._calls.fail(call, error, is_quiet=death.cause in _ASKED_FOR)


def _method_of(actor: Actor, call: Call) -> Any:
    if call.method in _BUILTIN_METHODS or call.method in getattr(actor.instance, "__dict__", ()):
        return _method_of_class(actor.instance, call.method)
    return getattr(actor.instance, call.method)


async def _await_hook(hook: Awaitable[object], done: list[object]) -> None:
    try:
        await hook
    except Exception:
        traceback.print_exc()
    done.append(True)
