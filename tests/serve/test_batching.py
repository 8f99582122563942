"""`@serve.batch` and `@serve.multiplexed`. Most of it needs no cluster."""

import asyncio
import itertools

import pytest

from tests.serve import web
from tests.support import PATIENCE, UserError
from tinyray import serve
from tinyray.serve.exceptions import RayServeException


def run(work):
    return asyncio.run(asyncio.wait_for(work(), PATIENCE))


def test_calls_are_gathered_up_to_the_size_and_by_instance():
    class Model:
        @serve.batch(max_batch_size=3, batch_wait_timeout_s=0)
        async def add(self, a, b):
            return [(x + y, len(a), self) for x, y in zip(a, b, strict=True)]

    one, other = Model(), Model()

    async def work():
        calls = [one.add(1, 1), one.add(2, b=2), other.add(9, 9), one.add(a=3, b=3), one.add(4, 4)]
        assert await asyncio.gather(*calls) == [
            (2, 3, one),
            (4, 3, one),
            (18, 1, other),
            (6, 3, one),
            (8, 1, one),
        ]
        one.add.set_max_batch_size(2)
        one.add.set_batch_wait_timeout_s(2 * PATIENCE)  # a full batch does not wait
        assert await asyncio.gather(one.add(0, 0), one.add(0, 1)) == [(0, 2, one), (1, 2, one)]

    run(work)


def test_sizes_by_a_function_and_batches_at_the_same_time():
    both = asyncio.Barrier(2)

    @serve.batch(max_batch_size=5, batch_size_fn=lambda texts: sum(map(len, texts)), max_concurrent_batches=2)
    async def join(texts):
        await both.wait()
        return ["".join(texts)] * len(texts)

    async def work():
        assert await asyncio.gather(*map(join, ["aa", "bb", "cc"])) == ["aabb", "aabb", "cc"]
        with pytest.raises(RuntimeError, match="has size 6"):
            await join("a" * 6)

    run(work)


@pytest.mark.parametrize(
    ("outcome", "error"), [(UserError(), UserError), ([1], RayServeException), (None, RayServeException)]
)
def test_each_caller_gets_the_batchs_error(outcome, error):
    @serve.batch
    async def model(items):
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def work():
        for _ in range(2):
            assert (
                list(map(type, await asyncio.gather(model(1), model(2), return_exceptions=True)))
                == [error] * 2
            )

    run(work)


def test_a_caller_that_leaves_harms_no_other_and_the_last_cancels_the_batch():
    seen, events = [], {name: asyncio.Event() for name in ("running", "go", "ended")}

    @serve.batch(batch_wait_timeout_s=0)
    async def model(items):
        seen.append(items)
        events["running"].set()
        try:
            await events["go"].wait()
        finally:
            events["ended"].set()
        return items

    async def work():
        alone = asyncio.create_task(model(0))
        await events["running"].wait()
        events["running"].clear()
        queued, leaving, staying = (asyncio.create_task(model(n)) for n in (1, 2, 3))
        await asyncio.sleep(0)
        queued.cancel()
        alone.cancel()
        await events["ended"].wait()
        await events["running"].wait()
        leaving.cancel()
        events["go"].set()
        assert await staying == 3
        assert seen == [[0], [2, 3]]

    run(work)


def test_a_streaming_batch_ends_each_stream_by_itself_and_waits_for_a_slow_reader():
    steps = []

    @serve.batch
    async def count(limits):
        for step in itertools.count():
            steps.append(step)
            yield [step if step < limit else StopIteration for limit in limits]

    async def read(limit):
        return [item async for item in count(limit)]

    async def work():
        assert await asyncio.gather(read(1), read(3), read(0)) == [[0], [0, 1, 2], []]
        slow = count(10_000)
        await anext(slow)
        for _ in range(1000):
            await asyncio.sleep(0)
        assert len(steps) < 100
        await slow.aclose()
        assert await read(2) == [0, 1]

    run(work)


def test_models_are_loaded_once_and_unloaded_when_no_request_uses_them(board):
    class Model:
        def __init__(self, name):
            self.name = name

        def __del__(self):
            board.post("events", f"-{self.name}")

    @serve.deployment
    class Host:
        @serve.multiplexed(max_num_models_per_replica=1)
        async def load(self, name):
            board.post("events", f"+{name}")
            await web.pause(board, "loading")
            if name == "bad":
                raise UserError
            return Model(name)

        async def __call__(self, hold=False):
            model = await self.load(serve.get_multiplexed_model_id())
            if hold:
                await web.pause(board, "using")
            return model.name

    handle = serve.run(Host.bind(), _local_testing_mode=True)

    def ask(name, *args):
        return handle.options(multiplexed_model_id=name).remote(*args)

    held, second = ask("a", True), ask("a")
    board.resume("loading")
    assert (second.result(), ask("b").result()) == ("a", "b")
    assert board.read("events") == ["+a", "+b"]
    board.resume("using")
    assert (held.result(), board.wait("events", 3)) == ("a", "-a")
    for _ in range(2):
        with pytest.raises(UserError):
            ask("bad").result()
    assert board.read("events")[3:] == ["-b", "+bad", "+bad"]
    with pytest.raises(ValueError, match="names no model"):
        handle.remote().result()


@pytest.fixture
def no_leaked_process():
    """The shared cluster's workers outlive a test."""


@pytest.mark.long
def test_requests_go_to_the_replica_that_has_their_model_and_a_batch_has_one_model(served, board):
    @serve.deployment(num_replicas=2, max_ongoing_requests=20)
    class Host:
        @serve.multiplexed
        async def load(self, name):
            board.post("loaded", name)
            return name

        @serve.batch(batch_wait_timeout_s=0.02)
        async def __call__(self, requests):
            return [await self.load()] * len(requests)

    handle = serve.run(Host.bind())
    names = ["a", "b", "c"] * 3
    for name in names:
        assert web.request(served, headers={"serve_multiplexed_model_id": name}).text == name
    responses = [handle.options(multiplexed_model_id=name).remote(None) for name in names]
    assert [response.result() for response in responses] == names
    assert board.read("loaded") == ["a", "b", "c"]


def test_a_method_is_known_whatever_it_calls_its_first_parameter():
    class Base:
        factor = 2

        @serve.batch
        async def scale(this, numbers):
            return [this.factor * number for number in numbers]

        @staticmethod
        @serve.batch
        async def add(lefts, rights):
            return [left + right for left, right in zip(lefts, rights, strict=True)]

        @serve.multiplexed
        async def load(this, model_id):
            return this.factor * model_id

    async def main():
        model = type("Model", (Base,), {})()
        return await asyncio.gather(model.scale(3), model.add(1, 2), model.add(3, 4), model.load("a"))

    assert asyncio.run(main()) == [6, 3, 7, "aa"]
