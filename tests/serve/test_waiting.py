import asyncio
import time

from tinyray.serve._waiting import within


def test_a_stall_of_the_controller_is_not_held_against_a_peer():
    async def answer_just_after_a_stall():
        time.sleep(0.2)
        await asyncio.sleep(0.001)
        return "answer"

    assert asyncio.run(within(0.1, "it did not answer", answer_just_after_a_stall())) == "answer"
