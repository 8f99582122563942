import os
import signal
import socket
from random import Random

import trio

from tests.cluster.hosts import TOKEN, Host
from tests.support import PATIENCE, freeze
from tinyray._wire import messages as m
from tinyray._wire.loop import open_loop
from tinyray._wire.rpc import Caller
from tinyray._wire.tcp import TcpTransport


class Resolver:
    ip = "127.0.0.1"

    async def getaddrinfo(self, host, port, *arguments):
        assert host == b"head.test"
        return socket.getaddrinfo(self.ip, port, *arguments)


async def test_a_call_that_waits_on_a_frozen_head_follows_its_name_to_the_next(tmp_path):
    with Host(tmp_path) as host:
        old = host.start_head()
        port = old.address.rpartition(":")[2]
        new = host.start("--head", "--node-ip-address", "127.0.0.2", "--port", port)
        trio.socket.set_custom_hostname_resolver(resolver := Resolver())
        async with open_loop() as loop:
            caller = Caller(loop, TcpTransport(loop, "127.0.0.1", TOKEN), Random())

            async def who_answers():
                with trio.fail_after(PATIENCE):
                    return (await caller.call(f"head.test:{port}", m.GetCluster())).nodes[0].ref.id

            assert await who_answers() == old.id
            freeze(old.pid)
            resolver.ip = "127.0.0.2"
            try:
                assert await who_answers() == new.id
            finally:
                os.kill(old.pid, signal.SIGKILL)
