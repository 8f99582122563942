"""A core worker's parts with no process, thread or socket. The test plays everybody else, by hand."""

import contextlib
import math
import pickle
from random import Random

import trio
import trio.testing

from tinyray._boundary import commit
from tinyray._core_worker.identity import Identity
from tinyray._core_worker.parts import Parts
from tinyray._core_worker.task import Code, Plan
from tinyray._core_worker.threads import Finalizers
from tinyray._model.members import ArenaRef, JobInfo, NodeInfo, NodeRef, Peer
from tinyray._model.payloads import Failure
from tinyray._model.resources import Demand
from tinyray._model.settings import Settings
from tinyray._model.specs import ActorState, ActorView, CallSpec
from tinyray._objects.serialization import dump_error, load_error
from tinyray._wire import calls
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory
from tinyray._wire.loop import open_loop

NODE = NodeInfo(NodeRef("node", "raylet"), "127.0.0.1", "host", {}, ArenaRef(0, -1, "none", 0), True)
BOOM = dump_error(ValueError("boom"))


def peer(number):
    return Peer(f"{number:032x}", "job", NODE.ref, number, f"control-{number}", f"calls-{number}")


def outcome(ref):
    """None while it is pending, and else its value or the class of its error."""
    if isinstance(ref._payload, Failure):
        return type(load_error(ref._payload))
    return ref._payload and pickle.loads(ref._payload)


class OpenRequest:
    """A request whose sender waits until the test answers it."""

    def __init__(self, sender, address, message):
        self.sender, self.address, self.message = sender, address, message
        self.answered = trio.Event()

    def answer(self, reply=None):
        self.reply = reply
        self.answered.set()


class Worker:
    """The far end of a connection for calls."""

    backlog = 0

    def __init__(self, number):
        self.peer = peer(number)
        self.calls = []  # the frames of those that have no reply yet
        self.hung_up = trio.Event()

    @property
    def task_ids(self):
        return [frame[3] for frame in self.calls]

    def send(self, frame):
        self.send_all([frame])

    def send_all(self, frames):
        self.calls += [frame for frame in frames if frame[0] == calls.CALL]

    def reply(self, task, result="done", flags=0):
        frame = self.calls.pop(self.task_ids.index(task.id))
        results = result if isinstance(result, Failure | tuple) else (pickle.dumps(result),)
        self.tell(frame[1], flags, results)

    def tell(self, ticket, flags, results, number=0):
        with commit:
            self.receiver.on_frames([(ticket, flags, results, number, 0, 0)])


class _ManualFinalizers(Finalizers):
    def start(self): ...


class Core(Parts):
    """It is also its own RPC caller and its own network for calls."""

    def __init__(self, harness, number):
        self.harness, self.warnings = harness, []
        job = JobInfo("job", "job", peer(0), "", "/", (), None, log_to_driver=False)
        me = Identity(peer(number), NODE, job, Settings())
        super().__init__(me, harness.loop, Directory(self, "gcs"), self, _ManualFinalizers(), Random(number))

    def warn(self, text):
        self.warnings.append(text)

    def write_stored(self, stored, value):
        return stored

    def open_stored(self, objects, seconds):
        raise AssertionError("there is no store")

    def is_direct(self, address):
        return False

    async def call(self, address, request):
        self.harness.requests.append(one := OpenRequest(self, address, request))
        try:
            await one.answered.wait()
        finally:
            self.harness.requests.remove(one)
        return one.reply

    async def carry(self, address, receiver):
        worker = self.harness.workers[address]
        worker.receiver = receiver
        receiver.on_open(worker)
        await worker.hung_up.wait()

    def catch_up(self): ...

    def watch(self, change): ...

    def start(self, *dependencies, on=None, retries=0, **spec):
        """Submit a task, or a call to the queue `on`. Return it and its ref."""
        code = None if on else Code(b"code")
        plan = Plan(CallSpec("work", code.digest if code else "method", **spec), retries, code)
        task = self.tasks.new_task(plan, b"", list(enumerate(dependencies)), ())
        ref = task.returns[0]
        with commit:
            self.tasks.submit(task, on or self.submitter(Demand()), self.scopes.current())
        return task, ref


class Harness(trio.abc.Clock):
    """It is the clock too, and pytest-trio runs a test by a clock that is among its arguments."""

    def __init__(self):
        self.now = 0.0
        self.requests = []
        self.workers = {}
        self.cores = []

    def start_clock(self): ...

    def current_time(self):
        return self.now

    def deadline_to_sleep_time(self, deadline):
        return 0 if deadline <= self.now else math.inf

    @contextlib.asynccontextmanager
    async def open(self):
        async with open_loop() as self.loop:
            yield self.add_core()

    def add_core(self):
        self.cores.append(Core(self, len(self.cores) + 1))
        return self.cores[-1]

    def add_worker(self):
        worker = Worker(100 + len(self.workers))
        self.workers[worker.peer.call_address] = worker
        return worker

    async def settle(self, seconds=0):
        """Let finalizers and background tasks do all that they can, while this much time passes."""
        for step in (0, *[0.025] * round(seconds / 0.025), 0):
            self.now += step
            for core in self.cores:
                with commit:
                    core.finalizers.run_due()
            await trio.testing.wait_all_tasks_blocked()

    async def asked(self, kind):
        await self.settle()
        return [one for one in self.requests if isinstance(one.message, kind)]

    async def answer(self, kind, reply=None):
        """Answer the oldest request of this kind, and return it."""
        requests = await self.asked(kind)
        assert requests, f"no {kind.__name__} among {[one.message for one in self.requests]}"
        requests[0].answer(reply)
        await self.settle()
        return requests[0].message

    async def grant_lease(self):
        worker = self.add_worker()
        await self.answer(m.RequestWorkerLease, m.LeaseGrant(worker.peer, calls.LeaseTerms(1, (), (), 0)))
        return worker

    async def start_actor(self, incarnation=0):
        worker = self.add_worker()
        view = ActorView(1 + 2 * incarnation, ActorState.ALIVE, incarnation, worker.peer)
        await self.answer(m.AwaitActorChange, view)
        return worker
