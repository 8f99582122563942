"""Compares, round by round, the provider's machines, the cluster's nodes and the work that waits.

It keeps nothing that a new head would miss: a node's label says which of the provider's machines it is.
"""

from __future__ import annotations

import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Mapping
from random import Random
from typing import Any

import trio

from tinyray._autoscaler.config import Config
from tinyray._autoscaler.packing import Room, Work, plan_nodes, waiting_work
from tinyray._autoscaler.provider import LAUNCH_LABEL, NodeProvider, NodeType
from tinyray._model.members import NodeRef, NodeView
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory, NodeDied
from tinyray._wire.loop import Loop

_ROUND_SECONDS = 0.5
_RETIRE_SECONDS = 300  # for moving an idle node's objects
_LONGEST_PAUSE_SECONDS = 60

logger = logging.getLogger("tinyray")


class Autoscaler:
    def __init__(
        self, loop: Loop, directory: Directory, random: Random, config: Config, provider: NodeProvider
    ) -> None:
        self._loop = loop
        self._directory = directory
        self._random = random
        self._config = config
        self._provider = provider
        self._busy: dict[str, str] = {}  # machines that the provider is creating or ending, with their types
        self._awaited: dict[str, tuple[str, float]] = {}  # those yet to join: their type, and since when
        self._watched: set[str] = set()
        self._retiring: set[str] = set()
        self._wanted_before: Counter[str] = Counter()
        self._failures: Counter[str] = Counter()
        self._paused_until: dict[str, float] = {}
        self._idle: dict[str, trio.Event] = {}  # nodes that wait for a round to say whether they may go

    async def run(self) -> None:
        while True:
            busy = dict(self._busy)  # a creation that ends during the listing may be missing from it
            try:
                machines = dict(await self._ask_provider(self._provider.list_nodes))
                groups = await self._directory.call_gcs(m.ListGroups())
                views = await self._directory.call_gcs(m.ListNodes(fresh_load=True))
                waiting = waiting_work(views, groups, self._config.node_types.values())
                self._decide(busy | machines, views, waiting)
            except Exception as error:  # whatever a provider does or returns, the head lives on
                logger.warning("the autoscaler skips a round: %s", error)
                await trio.sleep(10 * _ROUND_SECONDS)
            await trio.sleep(_ROUND_SECONDS)

    def _decide(
        self, machines: Mapping[str, str], views: tuple[NodeView, ...], waiting: Counter[Work]
    ) -> None:
        types = self._config.node_types
        nodes = {view.info.labels.get(LAUNCH_LABEL): view for view in sorted(views, key=lambda v: v.alive)}
        starting = self._review(machines, nodes)
        running = {id_: kind for id_, kind in machines.items() if id_ in nodes and nodes[id_].alive}
        # The autoscaler's own nodes come last, so that they are the ones left without work.
        rooms = {
            view.info.ref.id: Room(view.load.available, view.info.labels)
            for view in sorted(views, key=lambda view: LAUNCH_LABEL in view.info.labels)
            if view.alive and not view.load.is_draining
        }
        rooms |= {id_: Room.of_new(types[kind]) for id_, kind in starting.items() if kind in types}
        needs = plan_nodes(waiting, rooms, Counter((running | starting).values()), types.values())
        # Only what two rounds in a row want, since work that is on its way to a node is counted twice.
        launches = needs.launches & self._wanted_before
        self._wanted_before = needs.launches - launches
        for kind in launches.elements():
            if trio.current_time() >= self._paused_until.get(kind, 0):
                self._launch(types[kind])
        staying = [id_ for id_ in running if not (id_ in self._retiring or nodes[id_].load.is_draining)]
        counts = Counter(running[id_] for id_ in staying)
        for id_ in staying:
            kind, node = running[id_], nodes[id_].info.ref
            if id_ not in self._watched:
                self._watched.add(id_)
                self._loop.spawn(self._retire_when_idle, id_, node)
            elif id_ in self._idle:
                least = types[kind].min_nodes if kind in types else 0
                if counts[kind] > least and node.id not in needs.used:
                    counts[kind] -= 1
                    self._retiring.add(id_)
                self._idle.pop(id_).set()

    def _review(self, machines: Mapping[str, str], nodes: Mapping[str | None, NodeView]) -> dict[str, str]:
        """End the machines that are of no use, and return those that may yet join."""
        now = trio.current_time()
        for id_, kind in machines.items():
            if id_ not in nodes:
                self._awaited.setdefault(id_, (kind, now))
            elif not nodes[id_].alive:
                self._terminate(id_, kind, "its node has left or died")
        for id_, (kind, since) in list(self._awaited.items()):
            if id_ in nodes:
                del self._awaited[id_], self._failures[kind]
            elif id_ not in machines:
                del self._awaited[id_]
                self._pause(kind)
            elif now - since > self._config.start_timeout:
                self._terminate(id_, kind, f"it has not joined in {self._config.start_timeout:g} s")
        return {id_: kind for id_, (kind, _) in self._awaited.items()}

    def _pause(self, kind: str) -> None:
        self._failures[kind] += 1
        seconds = min(_LONGEST_PAUSE_SECONDS, 2 ** min(self._failures[kind] - 1, 16))
        self._paused_until[kind] = trio.current_time() + seconds
        logger.warning("a node of type %s never joined: the autoscaler tries again in %g s", kind, seconds)

    def _launch(self, kind: NodeType) -> None:
        id_ = self._random.randbytes(8).hex()
        logger.info("the autoscaler starts %s, of type %s", id_, kind.name)
        self._awaited[id_] = kind.name, trio.current_time()
        self._order(id_, kind.name, self._provider.create_node, kind, {**kind.labels, LAUNCH_LABEL: id_})

    def _terminate(self, id_: str, kind: str, reason: str) -> None:
        if id_ not in self._busy:
            logger.info("the autoscaler ends %s: %s", id_, reason)
            self._order(id_, kind, self._provider.terminate_node)

    def _order(self, id_: str, kind: str, method: Callable[..., None], *arguments: object) -> None:
        async def carry_out() -> None:
            try:
                await self._ask_provider(method, id_, *arguments)
            except _ProviderFailed as error:
                logger.warning("%s", error)
            await trio.sleep(2 * _ROUND_SECONDS)  # a provider's list may lag behind
            del self._busy[id_]

        self._busy[id_] = kind
        self._loop.spawn(carry_out)

    async def _ask_provider(self, method: Callable[..., Any], *arguments: object) -> Any:
        try:
            with trio.fail_after(self._config.start_timeout):
                return await trio.to_thread.run_sync(method, *arguments, abandon_on_cancel=True)
        except Exception as error:
            raise _ProviderFailed(f"the provider's {method.__name__} failed: {error!r}") from None

    async def _retire_when_idle(self, id_: str, node: NodeRef) -> None:
        """The raylet has the last word, since only it knows what it holds at that moment."""
        with contextlib.suppress(NodeDied):
            while True:
                await self._directory.call_node(node, m.AwaitIdle(self._config.idle_timeout))
                verdict = self._idle[id_] = trio.Event()
                with trio.move_on_after(4 * _ROUND_SECONDS):
                    await verdict.wait()
                self._idle.pop(id_, None)
                if id_ in self._retiring:
                    if await self._directory.call_node(node, m.RetireNode(_RETIRE_SECONDS)):
                        logger.info("the autoscaler has drained %s, which was idle", id_)
                        await self._directory.node_death(node.id)
                        break
                    self._retiring.remove(id_)
        self._retiring.discard(id_)
        self._watched.remove(id_)


class _ProviderFailed(Exception): ...
