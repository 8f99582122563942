"""Joins this process to a cluster as a new job, and takes it out again."""

from __future__ import annotations

import contextlib
import os
from random import Random
from typing import NamedTuple

import trio

from tinyray._client.blocking import BlockingClient
from tinyray._client.client import Membership
from tinyray._model.ids import new_id
from tinyray._model.members import JobInfo, Peer
from tinyray._node.console import Console
from tinyray._process.tree import absolute_sys_path
from tinyray._wire import messages as m
from tinyray._wire.background import Part, start_part
from tinyray._wire.directory import Directory, NodeDied
from tinyray._wire.loop import Loop, race, sleep_awake
from tinyray._wire.rpc import Caller, serve
from tinyray._wire.sockets import SocketTransport
from tinyray._wire.transport import AddressGone, ChannelClosed, Rejected
from tinyray.exceptions import HeadUnreachableError, RaySystemError

_JOIN_SECONDS = 20


class JobOptions(NamedTuple):
    namespace: str | None
    log_to_driver: bool


class Driver:
    def __init__(self, loop: Loop, address: str, options: JobOptions) -> None:
        """It blocks, so call it from a user's thread."""
        self._loop = loop
        self._address = address
        self._options = options
        self._is_cut_off = False
        self._part: Part[BlockingClient] = loop.run(start_part, loop, self._join_in_time)
        self.client = self._part.value
        self._console.courier.start()

    def stop_work(self) -> None:
        self.client.abandon(RaySystemError("tinyray was shut down"))

    def finish_job(self) -> None:
        """Return when the job's workers are gone, on a cluster that lives on."""
        self.client.shared_memory.copy_out_live_views()
        if not self._is_cut_off:
            with contextlib.suppress(RaySystemError):
                self.client.loop.run(self._finish_job)

    def close(self) -> None:
        with contextlib.suppress(RaySystemError):
            self._loop.run(self._part.close)
        self._console.courier.close()
        self.client.futures.courier.close()

    async def _finish_job(self) -> None:
        finish = m.FinishJob(self.client.job.id)
        with contextlib.suppress(AddressGone):
            await self.client.within_head_timeout(
                lambda: self.client.directory.caller.call(self._address, finish, give_up_on=(AddressGone,))
            )

    async def _join_in_time(self, loop: Loop) -> BlockingClient:
        try:
            with trio.move_on_after(_JOIN_SECONDS):
                return await self._join(loop)
            reason = f"no answer within {_JOIN_SECONDS} s"
        except ChannelClosed as error:
            reason = str(error)
        except NodeDied:
            reason = "its node died"
        raise ConnectionError(f"cannot join the cluster at {self._address}: {reason}")

    async def _join(self, loop: Loop) -> BlockingClient:
        random = Random()
        transport = SocketTransport(loop)
        directory = Directory(Caller(loop, transport, random), self._address)
        cluster = await directory.caller.call(
            self._address, m.GetCluster(), give_up_on=(AddressGone, Rejected)
        )
        if not cluster.nodes:
            raise ChannelClosed("it has no live node")
        node = cluster.nodes[0]
        listener = transport.listen()
        job_id = new_id(random)
        peer = Peer(new_id(random), job_id, node.ref, os.getpid(), listener.address)
        job = JobInfo(
            id=job_id,
            origin=job_id,
            driver=peer,
            namespace=self._options.namespace or new_id(random),
            directory=_working_directory(),
            sys_path=absolute_sys_path(),
            variables=dict(os.environ),
            log_to_driver=self._options.log_to_driver,
        )
        client = BlockingClient(loop, directory, transport, Membership(peer, node, job, cluster.settings))
        self._console = Console(loop)
        loop.spawn(serve, listener, {**client.handlers(), **self._console.handlers()})
        await directory.call_node(node.ref, m.RegisterDriver(peer))  # first, so that no job is unwatched
        await directory.call_gcs(m.RegisterJob(job))
        loop.spawn(self._end_with_cluster, client)
        return client

    async def _end_with_cluster(self, client: BlockingClient) -> None:
        async def job_ended() -> Exception:
            await client.directory.job_end(client.job.id)
            return RaySystemError("this job has been ended by its cluster")

        error = await race(job_ended, lambda: self._head_lost(client))
        if not client.ended:
            self._is_cut_off = True
            client.abandon(error)
            client.loop.stop()  # which ends every wait on the cluster

    async def _head_lost(self, client: BlockingClient) -> Exception:
        caller = client.directory.caller
        try:
            while True:
                await sleep_awake(client.settings.heartbeat_interval)
                await client.within_head_timeout(lambda: caller.call(self._address, m.Ping(), (AddressGone,)))
        except AddressGone:
            return HeadUnreachableError("the cluster is gone")
        except HeadUnreachableError as error:
            return error


def _working_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return "/"
