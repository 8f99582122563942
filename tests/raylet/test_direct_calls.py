"""A call to a part on the same thread skips the socket, and must end as it would over one."""

from random import Random

import pytest
import trio

from tinyray._wire import messages as m
from tinyray._wire.loop import open_loop
from tinyray._wire.rpc import Caller, serve
from tinyray._wire.sockets import SocketTransport
from tinyray._wire.transport import AddressGone
from tinyray.exceptions import ObjectLostError


class OverSockets(SocketTransport): ...


@pytest.mark.parametrize("kind", [SocketTransport, OverSockets])
async def test_replies_errors_cancels_and_the_servers_end(kind):
    entered, left = trio.Semaphore(0), trio.Semaphore(0)

    async def never(_):
        entered.release()
        try:
            await trio.sleep_forever()
        finally:
            left.release()

    async def fail(_):
        async with trio.open_nursery():
            raise ObjectLostError("gone")

    async def cancel_on_entry(scope):
        await entered.acquire()
        scope.cancel()

    async with open_loop() as loop, trio.open_nursery() as nursery:
        listener, serving = kind(loop).listen(), trio.CancelScope()
        caller = Caller(loop, kind(loop), Random())

        async def run():
            with serving:
                await serve(listener, {m.Ping: lambda _: 7, m.GetLoad: fail, m.AwaitOtherNodes: never})

        nursery.start_soon(run)
        assert await caller.call(listener.address, m.Ping()) == 7
        with pytest.raises(ObjectLostError, match=r"^gone$"):
            await caller.call(listener.address, m.GetLoad())
        with trio.CancelScope() as asking:
            nursery.start_soon(cancel_on_entry, asking)
            await caller.call(listener.address, m.AwaitOtherNodes())
        await left.acquire()
        nursery.start_soon(cancel_on_entry, serving)
        with pytest.raises(AddressGone):
            await caller.call(listener.address, m.AwaitOtherNodes(), give_up_on=(AddressGone,))
        await left.acquire()
