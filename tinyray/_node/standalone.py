"""A raylet, and on the head a GCS too, in a process of their own and on TCP."""

from __future__ import annotations

import contextlib
import functools
import logging
import signal
import socket
from collections.abc import Callable
from random import Random

import trio

from tinyray._gcs.gcs import Gcs
from tinyray._gcs.storage.urls import open_storage
from tinyray._gcs.takeover import take_over
from tinyray._model.settings import Settings
from tinyray._node import registry
from tinyray._node.logs import make_worker_folder
from tinyray._node.plan import NodePlan
from tinyray._process.tree import ProcessTree
from tinyray._raylet.launcher import ForkLauncher
from tinyray._raylet.logs import FileSegments
from tinyray._raylet.raylet import NodeOptions, Raylet, start_raylet
from tinyray._wire import messages as m
from tinyray._wire.addresses import LOOPBACK, own_ip_towards, parse_address
from tinyray._wire.loop import Loop, open_loop
from tinyray._wire.rpc import Caller
from tinyray._wire.tcp import TcpTransport
from tinyray._wire.transport import ChannelClosed, Rejected
from tinyray._wire.waits import race
from tinyray.exceptions import RaySystemError

_JOIN_SECONDS = 20  # nodes are often started together with their head
_STOP_PATIENCE_SECONDS = 10  # past `kill_timeout`, for a process that even SIGKILL does not end

logger = logging.getLogger("tinyray")


class StandaloneNode:
    """`run` returns when the node was told to end, and raises an `OSError` or a `RayError` if it had to."""

    def __init__(
        self, plan: NodePlan, tree: ProcessTree, token: str, report: Callable[[object], None]
    ) -> None:
        self._plan = plan
        self._tree = tree
        self._token = token
        self._report = report
        self._ip = plan.ip or (own_ip_towards(parse_address(plan.address)) if plan.address else LOOPBACK)
        self._raylet: Raylet | None = None

    async def run(self) -> None:
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:

            async def signalled() -> None:
                logger.info("stopping on %s", signal.Signals(await anext(signals)).name)

            with contextlib.ExitStack() as notes:
                async with open_loop() as loop:
                    await race(lambda: self._serve(loop, notes), signalled)
                    await race(self._stop, signalled)  # a second signal skips the exit hooks

    async def _serve(self, loop: Loop, notes: contextlib.ExitStack) -> None:
        plan = self._plan
        gcs = None if plan.address else await self._start_gcs(loop)
        address = gcs.gcs_address if gcs else str(plan.address)
        notes.enter_context(registry.registered(address, is_head=not plan.address))
        raylet = self._raylet = await self._join(loop, address)
        if gcs and plan.autoscale:
            from tinyray._node.scaling import start_autoscaler

            start_autoscaler(loop, gcs, plan.autoscale)
        logger.info("node %s is in the cluster at %s", raylet.node.ref.id, address)
        self._report({"address": address, "node_id": raylet.node.ref.id})
        await raylet.stopped.wait()
        self._raylet = None
        if raylet.drainer.report is None:
            raise RaySystemError("this node has lost its place in the cluster")
        logger.info("this node has been drained")

    async def _start_gcs(self, loop: Loop) -> Gcs:
        plan = self._plan
        storage = open_storage(loop, plan.storage, plan.storage_namespace)
        journal = await take_over(storage) if storage else None
        transport = TcpTransport(loop, self._ip, self._token, head_port=plan.port)
        gcs = Gcs(loop, transport, Random(), Settings(**plan.settings or {}), journal)
        loop.spawn(_yield_to_newer_head, gcs)
        return gcs

    async def _join(self, loop: Loop, address: str) -> Raylet:
        plan = self._plan
        transport = TcpTransport(loop, self._ip, self._token)
        options = NodeOptions(
            plan.resources,
            plan.store_bytes,
            not plan.address,
            ip=self._ip,
            hostname=socket.gethostname(),
            labels=plan.labels,
            spill_directory=plan.spill_directory,
            memory_limit=plan.memory_limit,
            log_segments=FileSegments(functools.cache(make_worker_folder)),
        )
        try:
            with trio.move_on_after(_JOIN_SECONDS):
                async with open_loop() as probe:
                    cluster = await Caller(probe, transport, Random()).call(
                        address, m.GetCluster(), (Rejected,)
                    )
                self._kill_timeout = cluster.settings.kill_timeout
                launcher = ForkLauncher(loop, self._tree)
                return await start_raylet(loop, transport, launcher, Random(), address, options)
            reason = f"no head answered within {_JOIN_SECONDS} s"
        except ChannelClosed as error:
            reason = str(error)
        raise ConnectionError(f"cannot join the cluster at {address}: {reason}")

    async def _stop(self) -> None:
        if self._raylet:
            with trio.move_on_after(self._kill_timeout + _STOP_PATIENCE_SECONDS):
                await self._raylet.stop(graceful=True)


async def _yield_to_newer_head(gcs: Gcs) -> None:
    await gcs.journal.superseded.wait()
    raise RaySystemError("another head has taken over this cluster's storage")
