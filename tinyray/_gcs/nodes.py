"""The table of nodes, and the judgement that one is dead."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field

import trio

from tinyray._gcs.journal import Journal, Table
from tinyray._gcs.rows import NodeRow
from tinyray._model import events
from tinyray._model.members import NodeInfo, NodeLoad, NodeView
from tinyray._model.settings import Settings
from tinyray._wire import messages as m
from tinyray._wire.loop import Loop
from tinyray._wire.rpc import Caller, Handlers
from tinyray._wire.waits import Changes, sleep_awake

_FRESH_LOAD_SECONDS = 0.5

logger = logging.getLogger("tinyray")


@dataclass(eq=False)
class Node:
    info: NodeInfo
    load: NodeLoad
    alive: bool = True
    workers_are_gone: bool = False
    silent_seconds: float = 0.0
    died: trio.Event = field(default_factory=trio.Event)

    @property
    def death_reason(self) -> str:
        return "it left" if self.workers_are_gone else "it fell silent"


class Nodes:
    def __init__(
        self, loop: Loop, caller: Caller, settings: Settings, journal: Journal, head: m.HeadId
    ) -> None:
        self.head = head
        self.all: dict[str, Node] = {}
        self.changes = Changes()  # of which nodes are alive, or of the room on them
        self._joined = Changes()
        self._caller = caller
        self._settings = settings
        self._loop = loop
        self._table: Table[NodeRow] = journal.table("nodes")
        for node_id, row in self._table.stored().items():
            node = self.all[node_id] = Node(row.info, NodeLoad(0, {}, ()), row.alive, row.workers_are_gone)
            if not node.alive:
                node.died.set()
            elif node.info.is_head:  # it was in the process of the head that this one replaces
                self._declare_dead(node)
        loop.spawn(self._watch_for_silence)

    def handlers(self) -> Handlers:
        return {
            m.GetCluster: lambda _: m.ClusterInfo(
                self._settings, tuple(node.info for node in self.alive()), self.head.cluster_id
            ),
            m.Ping: lambda _: None,
            m.RegisterNode: self._register,
            m.Heartbeat: self._heartbeat,
            m.UnregisterNode: self._unregister,
            m.ListNodes: self._list,
            m.AwaitOtherNodes: lambda _: self._joined.until(lambda: len(self.all) > 1),
            m.AwaitNodeDeath: lambda request: self.death(request.node_id),
        }

    def alive(self) -> list[Node]:
        return [node for node in self.all.values() if node.alive]

    async def death(self, node_id: str) -> bool:
        """Return whether the node's workers are known to be gone."""
        node = self.all.get(node_id)
        if node is None:
            return False
        await node.died.wait()
        return node.workers_are_gone

    async def _register(self, request: m.RegisterNode) -> tuple[Settings, m.HeadId]:
        info = request.node
        if info.ref.id not in self.all:
            self._table.put(info.ref.id, NodeRow(info))
            await self._table.saved(info.ref.id)  # until then it sends no heartbeats, and takes no work
        if info.ref.id not in self.all:
            self.all[info.ref.id] = Node(info, NodeLoad(0, dict(info.resources), ()))
            self.changes.notify()
            self._joined.notify()
            events.record("node", info.ref.id, "ALIVE")
        return self._settings, self.head

    async def _heartbeat(self, request: m.Heartbeat) -> m.HeadId | str:
        theirs, ours = request.head, self.head
        if theirs.cluster_id != ours.cluster_id:
            return f"it is of cluster {theirs.cluster_id}, and the head there is of cluster {ours.cluster_id}"
        if theirs.epoch > ours.epoch:
            return ours  # which the node ignores: a head that has been replaced must not end it
        node = self.all.get(request.node_id)
        if node is None:
            return "the head has no record of it"
        if not node.alive:
            await node.died.wait()
            return "the head has declared it dead"
        node.silent_seconds = 0
        self.update_load(node, request.load)
        return ours

    def update_load(self, node: Node, load: NodeLoad, *, with_waiting: bool = True) -> None:
        if load.sequence > node.load.sequence:
            changed = (load.available, load.bundles) != (node.load.available, node.load.bundles)
            node.load = load if with_waiting else load.replace(waiting=node.load.waiting)
            if changed:
                self.changes.notify()

    async def _unregister(self, request: m.UnregisterNode) -> None:
        if node := self.all.get(request.node_id):
            node.workers_are_gone = True
            self._declare_dead(node)
            await node.died.wait()

    def _declare_dead(self, node: Node) -> None:
        node.alive = False
        events.record("node", node.info.ref.id, "DEAD", node.death_reason)
        self._table.put(node.info.ref.id, NodeRow(node.info, False, node.workers_are_gone))
        self._loop.spawn(self._announce_death, node)
        self.changes.notify()

    async def _announce_death(self, node: Node) -> None:
        """Once others act on a death, no later head may take the node for alive."""
        await self._table.saved(node.info.ref.id)
        node.died.set()

    async def _watch_for_silence(self) -> None:
        """Silence is counted in rounds, so that time in which the GCS was stalled counts against nobody."""
        interval = self._settings.heartbeat_interval / 2
        while True:
            await sleep_awake(interval)
            for node in self.alive():
                node.silent_seconds += interval
                if node.silent_seconds > self._settings.node_timeout:
                    seconds = self._settings.node_timeout
                    logger.warning("node %s is dead: it was silent for %g s", node.info.ref.id, seconds)
                    self._declare_dead(node)

    async def _list(self, request: m.ListNodes) -> tuple[NodeView, ...]:
        if request.fresh_load:
            await self.refresh_loads(with_waiting=True)
        return tuple(NodeView(node.info, node.load, node.alive) for node in self.all.values())

    async def refresh_loads(self, *, with_waiting: bool) -> None:
        with trio.move_on_after(_FRESH_LOAD_SECONDS):
            async with trio.open_nursery() as nursery:
                for node in self.alive():
                    nursery.start_soon(self._refresh, node, with_waiting)

    async def _refresh(self, node: Node, with_waiting: bool) -> None:
        load = await self._caller.call(node.info.ref.address, m.GetLoad(with_waiting))
        self.update_load(node, load, with_waiting=with_waiting)
