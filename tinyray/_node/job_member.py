"""A driver's dealings with its cluster. Nothing here blocks or touches the host, so a simulator runs it."""

from __future__ import annotations

import contextlib
import functools
from abc import ABC, abstractmethod
from random import Random
from typing import Generic, NoReturn, TypeVar

import trio

from tinyray._core_worker.identity import Identity
from tinyray._core_worker.parts import Parts
from tinyray._model.ids import new_id
from tinyray._model.members import JobInfo, NodeInfo, Peer
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory, NodeDied
from tinyray._wire.loop import Loop
from tinyray._wire.rpc import Caller, Handlers, serve
from tinyray._wire.transport import AddressGone, ChannelClosed, NobodyListens, Rejected, Transport
from tinyray._wire.waits import race, sleep_awake
from tinyray.exceptions import HeadUnreachableError, RaySystemError, StorageUnavailableError

C = TypeVar("C", bound=Parts)

_JOIN_SECONDS = 20
_LOOK_AGAIN_SECONDS = 0.05


class JobMember(ABC, Generic[C]):
    core: C

    def __init__(self, address: str, pid: int, random: Random) -> None:
        self.is_cut_off = False
        self._address = address
        self._pid = pid
        self._random = random

    @abstractmethod
    def _describe_job(self, driver: Peer) -> JobInfo: ...

    @abstractmethod
    def _make_core(self, loop: Loop, directory: Directory, me: Identity) -> tuple[C, Handlers]:
        """The core worker, and what the driver answers besides its messages."""

    def _choose_node(self, nodes: tuple[NodeInfo, ...]) -> NodeInfo:
        """The raylet that is to watch this driver and store its objects."""
        return min(nodes, key=lambda node: (not self._is_on_host_of(node), not node.is_head))

    def _is_on_host_of(self, node: NodeInfo) -> bool:
        return True

    async def join(self, loop: Loop, transport: Transport) -> C:
        try:
            with trio.move_on_after(_JOIN_SECONDS):
                return await self._join(loop, transport)
            reason = f"no answer within {_JOIN_SECONDS} s"
        except ChannelClosed as error:
            reason = str(error)
        except NodeDied:
            reason = "its node died"
        raise ConnectionError(f"cannot join the cluster at {self._address}: {reason}")

    async def leave(self) -> None:
        """Return when the job's workers are gone."""
        core, call = self.core, self.core.directory.caller.call

        async def finish() -> None:
            while True:
                try:
                    return await call(self._address, m.FinishJob(core.me.job.id), (NobodyListens,))
                except AddressGone:
                    return None
                except NobodyListens:
                    # A new head may come. But if this driver's node is gone too, that head ends the job.
                    await call(core.me.node.ref.address, m.GetLoad(), (NobodyListens, Rejected))
                    await trio.sleep(_LOOK_AGAIN_SECONDS)

        with contextlib.suppress(NobodyListens, Rejected):
            await core.within_head_timeout(finish)

    async def _join(self, loop: Loop, transport: Transport) -> C:
        random = self._random
        directory = Directory(Caller(loop, transport, random), self._address)
        ask = functools.partial(
            directory.caller.call, self._address, m.GetCluster(), (NobodyListens, Rejected)
        )
        while not (cluster := await ask()).nodes:  # a head listens a moment before its own node has joined
            await trio.sleep(_LOOK_AGAIN_SECONDS)
        node = self._choose_node(cluster.nodes)
        listener = transport.listen()
        peer = Peer(new_id(random), new_id(random), node.ref, self._pid, listener.address)
        job = self._describe_job(peer)
        self.core, handlers = self._make_core(loop, directory, Identity(peer, node, job, cluster.settings))
        loop.spawn(serve, listener, {**self.core.handlers(), **handlers, m.Ping: lambda _: None})
        await self._attach(node)  # first, so that no job is unwatched
        await directory.call_gcs(m.RegisterJob(job))
        loop.spawn(self._end_with_cluster)
        return self.core

    async def _end_with_cluster(self) -> None:
        core = self.core

        async def job_ended() -> RaySystemError:
            await core.directory.job_end(core.me.job.id)
            return RaySystemError("this job has been ended by its cluster")

        await trio.sleep(_LOOK_AGAIN_SECONDS)  # a test's job is often over sooner, and need not pay for this
        error = await race(job_ended, self._head_lost, self._move_when_node_dies)
        if not core.me.ended:
            self.is_cut_off = True
            core.abandon(error)
            core.loop.stop(error)  # which ends every wait on the cluster

    async def _move_when_node_dies(self) -> NoReturn:
        """Move whenever this driver's node dies. If no other comes in time, the GCS ends the job."""
        core, directory = self.core, self.core.directory
        while True:
            lost = core.me.node
            await directory.node_death(lost.ref.id)
            node = await self._next_node(lost)
            await directory.call_gcs(m.MoveDriver(core.me.job.id, lost.ref.id, node.ref.id))
            core.me.node = node
            core.store.follow_move()

    async def _next_node(self, lost: NodeInfo) -> NodeInfo:
        patience = self.core.me.settings.heartbeat_interval
        # A new head's own node is likely to be the nearest, and joins a moment after the head answers.
        patient_until = trio.current_time() + patience * lost.is_head
        silent: list[NodeInfo] = []  # they did not answer, and may be dead before the head knows it
        while True:
            nodes = (await self.core.directory.call_gcs(m.GetCluster())).nodes
            nodes = tuple(sorted((n for n in nodes if n not in silent), key=lambda n: not n.is_head))
            if not nodes:
                silent.clear()
            elif nodes[0].is_head or trio.current_time() >= patient_until:
                with contextlib.suppress(NodeDied, ChannelClosed), trio.move_on_after(patience):
                    silent.append(node := self._choose_node(nodes))
                    await self._attach(node)
                    return node
            await trio.sleep(_LOOK_AGAIN_SECONDS)

    async def _attach(self, node: NodeInfo) -> None:
        silence_seconds = None if self._is_on_host_of(node) else self.core.me.settings.head_timeout
        await self.core.directory.call_node(node.ref, m.RegisterDriver(self.core.me.peer, silence_seconds))

    async def _head_lost(self) -> RaySystemError:
        core = self.core
        caller = core.directory.caller
        try:
            while True:
                await sleep_awake(core.me.settings.heartbeat_interval)
                with contextlib.suppress(StorageUnavailableError):
                    await core.within_head_timeout(
                        lambda: caller.call(self._address, m.Ping(), (AddressGone,))
                    )
        except AddressGone:
            return HeadUnreachableError("the cluster is gone")
        except HeadUnreachableError as error:
            return error
