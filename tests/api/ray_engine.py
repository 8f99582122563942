"""What only the Ray engine does. `make test-ray` runs these."""

import pytest

import tinyray
from tests.support import Puppet, echo, wait_until

pytestmark = pytest.mark.portable


@pytest.mark.parametrize(
    "argument", [{"memory_limit": 1e9}, {"warm_imports": ["json"]}, {"local_mode": True}]
)
def test_init_refuses_by_name_what_ray_lacks(session, argument):
    tinyray.shutdown()
    with pytest.raises(ValueError, match=f"{next(iter(argument))}.* is not possible on the Ray engine"):
        tinyray.init("127.0.0.1:1", engine="ray", **argument)


def test_options_that_ray_lacks_are_refused_by_name(session):
    @tinyray.remote
    class Timed:
        @tinyray.method(timeout=1)
        def work(self): ...

    attempts = [
        ("timeout", lambda: echo.options(timeout=1).remote(1)),
        ("timeout", lambda: Puppet.remote().run.options(timeout=1).remote(int)),
        ("timeout", Timed.remote),
        ("max_memory", lambda: echo.options(max_memory=10**9).remote(1)),
        ("max_memory", Puppet.options(max_memory=10**9).remote),
    ]
    for name, attempt in attempts:
        with pytest.raises(ValueError, match=f"{name}.* is not possible on the Ray engine"):
            attempt()


@pytest.mark.parametrize("how", ["get", "wait", "await_"])
def test_an_actor_that_waits_for_itself_says_that_no_deadlock_is_detected(session, board, how):
    @tinyray.remote(max_concurrency=1)
    class Stuck:
        def __init__(self):
            import logging

            from tinyray._compat.ray_engine import long_waits

            long_waits.LONG_SECONDS = 0.1
            logging.getLogger("tinyray").addFilter(lambda record: board.post("said", record.getMessage()))

        def own_call(self):
            return tinyray.get_runtime_context().current_actor.own_call.remote()

        async def await_(self):
            await self.own_call()

        async def get(self):
            tinyray.get(self.own_call())

        async def wait(self):
            tinyray.wait([self.own_call()])

    actor = Stuck.remote()
    getattr(actor, how).remote()
    assert "DeadlockError" in wait_until(lambda: board.read("said"), 60)[0]
    tinyray.kill(actor)
