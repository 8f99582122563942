"""Lets one thread run at a time. Whenever that thread calls the runtime, a chooser picks what goes next."""

from __future__ import annotations

import _thread
import contextvars
import itertools
import math
import os
import sys
from collections import Counter
from collections.abc import Callable
from typing import NoReturn

from tinyray.testing._explore.activities import Activity, Condition, Process, always, never
from tinyray.testing._explore.choosers import Chooser, Progress, Schedule
from tinyray.testing._explore.clock import Clock
from tinyray.testing._explore.randomness import Randomness
from tinyray.testing._explore.threads import RunOver, Thread, local
from tinyray.testing._explore.trace import Trace, place_of

MOST_STEPS = 200_000

_FIRST_PID = 5_000_000  # above any that Linux gives out
_UNFAIR_STEPS = 200  # after this many with no progress, the activity that has waited longest goes next
_DEADLOCK_SECONDS = 2
_MOST_ACTIVITIES = 64  # beyond these, new calls wait in the backlog
_STEPS_BETWEEN_ADMISSIONS = 50


class Stuck(Exception):
    """The run has deadlocked, or does not end."""


class UncontrolledError(RuntimeError):
    """The application does something that the simulation cannot control or does not have."""


class Scheduler:
    def __init__(
        self, chooser: Chooser, set_up_thread: Callable[[Scheduler], object], randomness: Randomness
    ) -> None:
        self.randomness = randomness
        self.clock = Clock()
        self.trace = Trace()
        self.schedule = Schedule([], {}, set())
        self.steps = 0
        self.progress = Progress({}, Counter(), Counter())
        self.reads = 0  # how often the clock was read in this step
        self.foreign_thread = ""  # the last that a library has started
        self.is_over = False
        self.error: BaseException | None = None
        self.ended = _thread.allocate_lock()
        self.ended.acquire()
        self.processes: dict[int, Process] = {}
        self.threads: list[Thread] = []
        self.task_threads: list[Thread] = []
        self.driver = self.new_process("the driver", 0, {})
        # Choosing `_lag` lets time pass although work is ready.
        self._lag = self.current = Activity(self.driver, "", -1, never, never)
        self.after_sleep: Callable[[], object] = never
        self.break_deadlock: Condition = never
        self._next_deadlock_check: float = _DEADLOCK_SECONDS
        self._chooser = chooser
        self._set_up_thread = set_up_thread
        self._activities: dict[Activity, None] = {}
        self._backlog: dict[Activity, None] = {}
        self._switches = itertools.count(2)
        self._switch = 1
        self._next_admission = 0
        self._is_choosing = False
        self._replaced: dict[str, str | None] = {}

    def new_process(self, name: str, key: int, variables: dict[str, str]) -> Process:
        pid = _FIRST_PID + len(self.processes)
        process = self.processes[pid] = Process(name, key, pid, variables)
        return process

    def new_key(self) -> int:
        """A key depends only on who asks and how often it has asked, so it is the same in every schedule."""
        self.current.children += 1
        return hash((self.current.key, self.current.children))

    def note(self, text: str) -> None:
        self.trace.add(text)

    def add_action(
        self, process: Process, action: Callable[[], object], when: Condition, key: int | None = None
    ) -> Activity:
        """`action` must not wait, nor run the user's code."""
        activity = Activity(process, process.name, self.new_key() if key is None else key, action, when)
        activity.last_step = self.steps
        self._activities[activity] = None
        return activity

    def add_thread(
        self, process: Process, body: Callable[[], object], when: Condition = always, key: int | None = None
    ) -> Activity:
        activity = self.add_action(process, body, when, key)
        activity.pool = process.idle_threads
        return activity

    def add_timer(self, process: Process, action: Callable[[], object], seconds: float) -> Activity:
        activity = self.add_action(process, action, never)
        activity.deadline, activity.timeout = self.clock.now + seconds, seconds
        return activity

    def defer_if_crowded(self, activity: Activity) -> None:
        """Each step looks at every activity. So of thousands of calls, the later ones wait their turn."""
        if len(self._activities) > _MOST_ACTIVITIES:
            self._backlog[activity] = self._activities.pop(activity)

    def remove(self, activity: Activity | None) -> None:
        if activity:
            self._activities.pop(activity, None)
            self._backlog.pop(activity, None)

    def kill(self, process: Process) -> None:
        """Its threads stay where they are, so that no `finally` of theirs runs before the run is over."""
        process.is_alive = False
        for activity in [one for one in (*self._activities, *self._backlog) if one.process is process]:
            self.remove(activity)

    def interrupt(self, activity: Activity, error: BaseException) -> None:
        activity.interrupt = error

    def decide_crash(self) -> bool:
        self.schedule.choices.append(crashes := self._chooser.crashes(self.current))
        if crashes:
            self.schedule.crashes.add((self.current.key, self.current.turns))
        return crashes

    # For the thread that has the turn

    def check_thread(self) -> None:
        if local.scheduler is not self:
            if self.is_over:
                raise ValueError("this belongs to an earlier session: a run of explore() that has ended")
            self.refuse("a thread that the application started has called tinyray")
        if self.is_over:
            raise RunOver

    def wait(
        self,
        condition: Condition = always,
        timeout: float | None = None,
        waits_for: Callable[[], str] | None = None,
        *,
        is_sleep: bool = False,
    ) -> bool:
        """Give up the turn, until `condition` holds or the time has passed. Say whether it holds."""
        if self.is_over and local.scheduler is self:
            local.thread.unwind()
        self.check_thread()
        if self._is_choosing:  # a user's finalizer runs inside the scheduler, and cannot wait
            return bool(condition())
        me = self.current
        me.condition, me.waits_for = condition, waits_for
        if timeout is not None:
            me.deadline, me.timeout = self.clock.now + timeout, math.inf if is_sleep else timeout
        assert me.thread is not None
        if self._pass_turn() is not me:
            me.thread.turn.acquire()
            self.check_thread()
        me.condition, me.waits_for, me.deadline, me.timeout = always, None, math.inf, math.inf
        if interrupt := me.interrupt:
            me.interrupt = None
            raise interrupt
        return bool(condition())

    def sleep(self, seconds: float) -> None:
        self.wait(never, seconds, lambda: "its sleep to end", is_sleep=True)

    def stop_if_dead(self) -> None:
        if not self.current.process.is_alive:
            self.wait(never)

    def refuse(self, what: str) -> NoReturn:
        self.abort(UncontrolledError(f"explore() cannot control this: {what}{place_of(sys._getframe())}"))

    def abort(self, error: BaseException) -> NoReturn:
        """End the run, since the application might swallow an exception."""
        was_over = self.is_over
        self.end(error)
        if local.scheduler is not self:
            raise error
        if not was_over:
            local.thread.turn.acquire()
        local.thread.unwind()

    def end(self, error: BaseException | None) -> None:
        if not self.is_over:
            self.is_over, self.error = True, error
            self.ended.release()

    # Choosing

    def start(self) -> None:
        self._pass_turn()

    def _pass_turn(self) -> Activity | None:
        earlier, self._is_choosing = self.current, True
        try:
            while (chosen := self._choose()) and chosen.pool is None:
                self.remove(chosen)
                chosen.body()
        finally:
            self._is_choosing = False
        if chosen is None:
            return None
        self.randomness.switch_to(chosen.process)
        if chosen.process.variables or self._replaced:
            self._set_variables(chosen.process.variables)
        if chosen is not earlier:
            if chosen.thread is None:
                chosen.thread = chosen.pool.pop() if chosen.pool else self._new_thread()
            chosen.thread.turn.release()
        return chosen

    def _choose(self) -> Activity | None:
        self.steps, self.reads = self.steps + 1, 0
        if self.steps > MOST_STEPS:
            self._give_up(f"the run has not ended after {MOST_STEPS:,} steps")
        self.clock.step()
        if self.is_over or not (ready := self._find_ready()):
            return None
        if len(ready) == 1:
            chosen = ready[0]
        elif self.clock.stalled > _UNFAIR_STEPS or self.steps % 2000 > 1900:  # nobody starves for ever
            chosen = min(ready, key=lambda one: one.last_step)
        else:
            # The natural order: go on, or else follow what the last activity has set off.
            ready.sort(key=lambda one: -math.inf if one is self.current else -one.ready_since)
            self.schedule.choices.append(index := self._chooser.pick(ready, self.progress))
            chosen = ready[index]
        self.schedule.steps[chosen.key, chosen.turns] = chosen.last_step = self.steps
        self.progress.turns[chosen.group] += 1
        if not chosen.turns:
            self.progress.names.setdefault(chosen.group, chosen.name.partition("#")[0])
            self.progress.calls[chosen.group] += chosen.is_actor_call
        chosen.turns, chosen.ready_since = chosen.turns + 1, 0
        if chosen is not self.current and chosen is not self._lag:
            self.current, self._switch = chosen, next(self._switches)
        return chosen

    def _find_ready(self) -> list[Activity]:
        clock = self.clock
        while True:
            ready, timers = [], []
            for activity in [*self._activities]:
                if activity.deadline <= clock.now or activity.interrupt or activity.condition():
                    ready.append(activity)
                    activity.ready_since = activity.ready_since or self._switch
                elif activity.deadline < math.inf:
                    timers.append(activity)
            if self._backlog and self._admit(ready):
                continue
            next_timer = min([one.deadline for one in timers], default=math.inf)
            if self._breaks_deadlock(clock.now if ready else next_timer):
                continue
            if ready:
                break
            if not timers:
                self._give_up("the run has deadlocked")
                return []
            clock.jump(next_timer)
        if clock.doublings > 0:
            clock.speed_up(next_timer, [(one.timeout, self.steps - one.last_step) for one in timers])
        elif timers and clock.stalled <= _UNFAIR_STEPS:
            next_timeout = min([one.deadline for one in timers if one.timeout < math.inf], default=math.inf)
            if clock.may_lag(next_timer, next_timeout):
                self._lag.body = lambda: self._let_time_pass(next_timer, ready)
                return [*ready, self._lag]
        return ready

    def _admit(self, ready: list[Activity]) -> bool:
        """Take a call from the backlog: when there is room, when nothing else can run, and now and then."""
        if len(self._activities) < _MOST_ACTIVITIES:
            admitted = next(iter(self._backlog))
        elif ready and self.steps < self._next_admission:
            return False
        else:
            self._next_admission = self.steps + _STEPS_BETWEEN_ADMISSIONS
            if (found := next((one for one in self._backlog if one.condition()), None)) is None:
                return False
            admitted = found
        self._activities[admitted] = self._backlog.pop(admitted)
        return True

    def _let_time_pass(self, moment: float, ready: list[Activity]) -> None:
        names = ", ".join(dict.fromkeys(one.name for one in ready))
        self.note(f"{moment - self.clock.now:.2g} s pass with no progress by {names}")
        self.clock.lag(moment)

    def _breaks_deadlock(self, moment: float) -> bool:
        """Time is about to pass until `moment`. A real cluster looks for circles every few seconds."""
        if moment < self._next_deadlock_check:
            return False
        if self.break_deadlock():
            return True
        self._next_deadlock_check = moment + _DEADLOCK_SECONDS
        return False

    def describe_wait(self, activity: Activity) -> str:
        if not (activity.waits_for and (what := activity.waits_for())):
            return ""
        frame = activity.thread.frame if activity.thread else None
        return f"{activity.name} waits for {what}{place_of(frame)}"

    def _give_up(self, reason: str) -> None:
        for line in filter(None, map(self.describe_wait, [*self._activities])):
            self.note(line)
        if self.foreign_thread and any(one.is_at_lock for one in self._activities):
            what = f"it waits for a lock or an event, which {self.foreign_thread} may hold"
            self.end(UncontrolledError(f"explore() cannot control this: {what}"))
        self.end(Stuck(reason))

    # Threads

    def _new_thread(self) -> Thread:
        self.threads.append(thread := Thread(self._serve))
        return thread

    def _serve(self, thread: Thread) -> None:
        local.scheduler = self
        try:
            self._set_up_thread(self)
            while not self.is_over:
                activity = self.current
                activity.condition, activity.waits_for = always, None
                (activity.context or contextvars.Context()).run(activity.body)
                if self.is_over:
                    break
                activity.body = never  # frees what the body refers to
                self.remove(activity)
                assert activity.pool is not None
                activity.pool.append(thread)
                self._pass_turn()
                thread.turn.acquire()
        except BaseException as error:  # unless the run is over, the simulation itself is at fault
            self.end(error)
        finally:
            local.scheduler = None

    def _set_variables(self, variables: dict[str, str]) -> None:
        for name, value in self._replaced.items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})
        self._replaced = {name: os.environ.get(name) for name in variables}
        os.environ.update(variables)

    def close(self, abandoned: Thread | None) -> None:
        """Unwind the threads, one at a time. `abandoned` is one that is stuck outside the simulation."""
        self.end(None)
        self._set_variables({})
        for thread in self.threads:
            if thread is not abandoned:
                thread.finish()
        self._activities.clear()
        self._backlog.clear()
