import asyncio
import os
import threading

import pytest
import trio

import tinyray
from tests.support import Puppet, UserError, error_of, fetch, is_pending, run, wait_until
from tinyray.exceptions import PendingCallsLimitExceeded

portable = pytest.mark.portable


@pytest.mark.parametrize("kind", [pytest.param(k, marks=portable) for k in ("threads", "asyncio")] + ["trio"])
def test_each_concurrency_group_has_its_own_limit_and_blocks_no_other(session, board, kind):
    class Base:
        def wait(self, name):
            board.pause(name)

        @tinyray.method(concurrency_group="control")
        def ping(self):
            return threading.get_ident()

    class Async(Base):
        async def wait(self, name):
            board.post(name)
            while not board.is_resumed(name):
                await (trio if kind == "trio" else asyncio).sleep(0.01)

        async def block(self):
            board.pause("loop")

    options = {"async_backend": "trio"} if kind == "trio" else {}
    groups = {"io": 2, "control": 1}
    actor = tinyray.remote(concurrency_groups=groups, **options)(
        Base if kind == "threads" else Async
    ).remote()
    blocker = actor.wait.remote("loop") if kind == "threads" else actor.block.remote()
    board.wait("loop")
    waits = [actor.wait.options(concurrency_group="io").remote("io") for _ in range(3)]
    board.wait("io", 2)
    assert len(set(fetch([actor.ping.remote() for _ in range(3)]))) == 1
    assert is_pending(waits[2])
    assert board.count("io") == 2
    board.resume("io")
    fetch(waits)
    board.resume("loop")
    fetch(blocker)


@pytest.mark.parametrize("backend", [None, "asyncio", "trio"])
def test_a_graceful_kill_waits_for_the_calls_of_every_group(session, board, backend):
    @tinyray.remote(concurrency_groups={"io": 1}, async_backend=backend)
    class Worker:
        @tinyray.method(concurrency_group="io")
        def work(self):
            board.pause("work")
            board.post("order", "call")

        def __ray_shutdown__(self):
            board.post("order", "hook")

    actor = Worker.remote()
    call = actor.work.remote()
    board.wait("work")
    tinyray.kill(actor, force=False, timeout=60)
    assert is_pending(call)
    board.resume("work")
    fetch(call)
    board.wait("order", 2)
    assert board.read("order") == ["call", "hook"]
    assert error_of(actor.work.remote()).death.exit_code == 0


def test_an_unknown_concurrency_group_is_refused_at_the_call(session):
    class Stray:
        @tinyray.method(concurrency_group="lost")
        def work(self): ...

    with pytest.raises(ValueError, match="'lost'"):
        tinyray.remote(Stray).remote()
    with pytest.raises(ValueError, match="'lost'"):
        Puppet.remote().pid.options(concurrency_group="lost").remote()
    with pytest.raises(ValueError, match="concurrency_groups"):
        Puppet.options(concurrency_groups={"io": 1})


@portable
def test_max_pending_calls_refuses_calls_until_some_have_finished(session, board):
    actor = Puppet.options(max_pending_calls=2).remote()
    calls = [actor.run.remote(board.pause, "call"), actor.pid.remote()]
    with pytest.raises(PendingCallsLimitExceeded):
        actor.keep.remote("refused")
    board.resume("call")
    fetch(calls)
    # One at a time: Ray goes on counting a call for a moment after its result has come.
    assert fetch(actor.keep.remote("first")) == 1
    assert fetch(actor.kept.remote()) == ["first"]


@portable
def test_out_of_order_execution_lets_a_call_pass_one_that_waits_for_its_argument(session, board):
    late = run.remote(board.pause, "argument")
    strict, loose = Puppet.remote(), Puppet.options(allow_out_of_order_execution=True).remote()
    refs = [actor.keep.remote(value) for actor in (strict, loose) for value in (late, "early")]
    assert fetch(refs[3]) == 1
    assert is_pending(refs[1])
    board.resume("argument")
    assert fetch(refs) == [1, 2, 2, 1]
    with pytest.raises(ValueError, match="allow_out_of_order_execution"):
        Puppet.options(max_concurrency=2, allow_out_of_order_execution=False).remote()


@portable
def test_retry_options_come_from_the_call_then_the_method_then_the_actor(session):
    @tinyray.remote(max_task_retries=1)
    class Flaky:
        attempts = 0

        @tinyray.method(retry_exceptions=[UserError])
        def inherits(self, error=UserError):
            self.attempts += 1
            raise error

        @tinyray.method(retry_exceptions=True, max_task_retries=3)
        def own(self):
            self.inherits()

        @tinyray.method
        def count(self):
            return vars(self).pop("attempts")

    actor = Flaky.remote()
    for call, attempts in (
        (actor.inherits.remote, 2),
        (lambda: actor.inherits.remote(KeyError), 1),
        (actor.own.remote, 4),
        (actor.own.options(max_task_retries=None).remote, 4),
        (actor.own.options(max_task_retries=2).remote, 3),
        (actor.own.options(retry_exceptions=False).remote, 1),
    ):
        error_of(call())
        assert fetch(actor.count.remote()) == attempts


@portable
def test_an_actor_class_inherits_from_plain_classes_only(session):
    class Base:
        LIMIT = 3

        def __init__(self, start):
            self.start = start

        @tinyray.method(num_returns=2)
        def pair(self):
            return self.start, self.LIMIT

        @classmethod
        def limit(cls):
            return cls.LIMIT

    @tinyray.remote
    class Child(Base):
        def __init__(self):
            super().__init__(1)

    actor = Child.remote()
    assert fetch([*actor.pair.remote(), actor.limit.remote()]) == [1, 3, 3]
    assert Child.LIMIT == Child.limit() == 3
    assert fetch(actor.__ray_call__.remote(lambda self, more: self.start + more, 2)) == 3
    assert {actor: "found"}[fetch(run.remote(lambda: actor))] == "found"
    with pytest.raises(tinyray.actor.ActorClassInheritanceException):

        class Grandchild(Child): ...


@portable
def test_the_context_names_the_running_code_and_its_session(session):
    def describe():
        context = tinyray.get_runtime_context()
        return context.get_task_name(), context.get_task_function_name(), context.get_session_name()

    class Named:
        def __init__(self):
            self.at_start = describe()

        def both(self):
            return self.at_start, describe()

    name = describe()[2]
    assert describe() == (None, None, name)
    assert os.path.isdir(tinyray.get_runtime_context().get_temp_dir())
    assert fetch(run.options(name="alias").remote(describe)) == ("alias", "tests.support.run", name)
    assert fetch(tinyray.remote(Named).remote().both.remote()) == (
        ("Named.__init__", f"{__name__}.Named.__init__", name),
        ("Named.both", f"{__name__}.Named.both", name),
    )


@portable
def test_a_sync_method_can_see_that_it_was_cancelled(session, board):
    def poll():
        board.post("started", str(tinyray.get_runtime_context().is_canceled()))
        wait_until(lambda: tinyray.get_runtime_context().is_canceled())
        board.post("noticed")

    actor = Puppet.remote()
    call = actor.run.remote(poll)
    assert board.wait("started") == "False"
    tinyray.cancel(call)
    board.wait("noticed")
    assert fetch(actor.run.remote(lambda: tinyray.get_runtime_context().is_canceled())) is False
    with pytest.raises(RuntimeError):
        tinyray.get_runtime_context().is_canceled()
