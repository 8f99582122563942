"""The table of placement groups. It reserves their bundles, and again after the loss of a node.

Each order tells a raylet all that it is to hold of a group. Its version is stored before it is sent, so a
new head undoes whatever an old one left half done by ordering, once more, what the table says.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import trio

from tinyray._gcs.jobs import Jobs
from tinyray._gcs.journal import Journal, Table
from tinyray._gcs.nodes import Nodes
from tinyray._gcs.packing import Room
from tinyray._gcs.planner import Plan, Planner, take_planned
from tinyray._model.groups import GroupView
from tinyray._model.recent import Recent
from tinyray._model.resources import to_quantities
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory, NodeDied
from tinyray._wire.loop import Loop
from tinyray._wire.rpc import Handlers
from tinyray._wire.waits import Changes
from tinyray.exceptions import RaySystemError

T = TypeVar("T")

_POLL_SECONDS = 0.05  # a raylet does not see a lease fall idle, so it has to be asked


@dataclass(eq=False)
class Group:
    view: GroupView
    created_at: float
    arrival: int
    reserving: trio.CancelScope = field(default_factory=trio.CancelScope)  # until it is removed
    changes: Changes = field(default_factory=Changes)


class Groups:
    def __init__(self, loop: Loop, directory: Directory, nodes: Nodes, jobs: Jobs, journal: Journal) -> None:
        self.living: dict[str, Group] = {}
        self.removed: Recent[str, GroupView] = Recent()
        self._loop = loop
        self._directory = directory
        self._nodes = nodes
        self._jobs = jobs
        self._planner = Planner()
        self._arrivals = itertools.count()
        self._plans: dict[Group, Plan] = {}  # while raylets are being ordered to follow them
        self._names: dict[tuple[str, str], Group] = {}
        self._watched: dict[object, None] = {}
        self._is_polling = False
        self._table: Table[GroupView] = journal.table("groups")
        self._removed_table: Table[GroupView] = journal.table("removed_groups", self.removed.limit)
        self.removed.update(self._removed_table.stored())
        for view in self._table.stored().values():
            self._plans[self._add(view, is_resumed=True)] = view.nodes
        loop.spawn(self._keep_planning)

    def handlers(self) -> Handlers:
        return {
            m.CreateGroup: self._create,
            m.RemoveGroup: self._remove,
            m.GetGroup: lambda request: self.view(request.group_id),
            m.FindGroup: lambda request: self._find(request.namespace, request.name),
            m.ListGroups: lambda _: (*self.removed.values(), *(g.view for g in self.living.values())),
            m.AwaitGroupReady: self._await_ready,
        }

    async def view(self, group_id: str) -> GroupView | None:
        await self._table.saved(group_id)
        return group.view if (group := self.living.get(group_id)) else self.removed.get(group_id)

    def _find(self, namespace: str, name: str) -> GroupView | None:
        group = self._names.get((namespace, name))
        return group.view if group else None

    async def _create(self, request: m.CreateGroup) -> None:
        spec = request.spec
        if spec.id not in self.living and spec.id not in self.removed:
            if spec.name and self._find(spec.namespace, spec.name):
                raise RaySystemError(
                    f"a placement group with the name {spec.name!r} already exists in namespace "
                    f"{spec.namespace!r}: fetch it with get_placement_group(), or choose another name"
                )
            group = self._add(GroupView(spec, "PENDING", ("",) * len(spec.bundles)), is_resumed=False)
            self._planner.add(group.view, group.arrival)
            self._plan()
        await self._table.saved(spec.id)

    def _add(self, view: GroupView, *, is_resumed: bool) -> Group:
        spec = view.spec
        group = self.living[spec.id] = Group(view, trio.current_time(), next(self._arrivals))
        self._update(group)
        if view.state == "REMOVED":
            group.reserving.cancel()
        elif spec.name:
            self._names[spec.namespace, spec.name] = group
        if spec.owners:
            self._watch(self._remove_with_owners, spec.owners)
        self._loop.spawn(self._supervise, group, is_resumed)
        return group

    async def _remove(self, request: m.RemoveGroup) -> None:
        if group := self.living.get(request.group_id):
            self._start_removal(group)
            await group.changes.until(lambda: request.group_id not in self.living)

    async def _await_ready(self, request: m.AwaitGroupReady) -> bool:
        if group := self.living.get(request.group_id):
            await group.changes.until(lambda: group.view.state in ("CREATED", "REMOVED"))
        view = await self.view(request.group_id)
        return view is not None and view.state != "REMOVED"

    def _update(self, group: Group, **changes: Any) -> None:
        group.view = group.view.replace(**changes)
        self._table.put(group.view.spec.id, group.view)
        group.changes.notify()

    def _start_removal(self, group: Group) -> None:
        spec = group.view.spec
        if self._names.get((spec.namespace, spec.name)) is group:
            del self._names[spec.namespace, spec.name]
        self._planner.discard(spec.id)
        self._update(group, state="REMOVED")
        group.reserving.cancel()

    async def _supervise(self, group: Group, is_resumed: bool) -> None:
        spec = group.view.spec
        with group.reserving:
            if is_resumed and group.view.state != "REMOVED":
                await self._order(group, self._nodes.all, group.view.nodes)
                self._record_nodes(group, group.view.nodes)
            while True:
                await group.changes.until(lambda: group in self._plans and group.view.state != "REMOVED")
                self._record_nodes(group, await self._reserve(group, self._plans[group]))
        plan = self._plans.pop(group, ())
        await self._order(group, self._nodes.all if is_resumed else (*group.view.nodes, *plan), ())
        self.removed[spec.id] = self.living.pop(spec.id).view
        self._removed_table.put(spec.id, group.view)
        self._table.delete(spec.id)
        group.changes.notify()
        self._plan()

    def _watch(self, watcher: Callable[[T], Awaitable[None]], subject: T) -> None:
        """One task for each node and each set of owners serves all their groups."""

        async def watch() -> None:
            await watcher(subject)
            del self._watched[subject]

        if subject not in self._watched:
            self._watched[subject] = None
            self._loop.spawn(watch)

    async def _remove_with_owners(self, job_ids: tuple[str, ...]) -> None:
        for job_id in job_ids:
            await self._jobs.end(job_id)
        for group in self.living.values():
            if group.view.spec.owners == job_ids:
                self._start_removal(group)

    async def _move_after_death(self, node_id: str) -> None:
        await self._nodes.death(node_id)
        for group in self.living.values():
            if node_id in group.view.nodes and group not in self._plans:  # a plan records its own outcome
                self._record_nodes(group, group.view.nodes)

    async def _reserve(self, group: Group, plan: Plan) -> tuple[str, ...]:
        """Return where the bundles are now."""
        before = group.view.nodes
        asked = [node for node, old in zip(plan, before, strict=True) if not old]
        agreed = await self._order(group, asked, plan)
        # A rescheduled group keeps whatever was agreed, since work may already run there.
        if any(before) or all(node in agreed for node in asked):
            return tuple(
                old or (node if node in agreed else "") for node, old in zip(plan, before, strict=True)
            )
        await self._order(group, asked, ())
        await trio.sleep(_POLL_SECONDS)  # sums can promise room that no single GPU has
        return before

    def _record_nodes(self, group: Group, nodes: tuple[str, ...]) -> None:
        view = group.view
        if view.state != "REMOVED":
            self._plans.pop(group, None)
            nodes = tuple(node if self._is_alive(node) else "" for node in nodes)
            state = "CREATED" if all(nodes) else "PENDING" if view.state == "PENDING" else "RESCHEDULING"
            is_first = (view.state, state) == ("PENDING", "CREATED")
            seconds = trio.current_time() - group.created_at if is_first else view.seconds
            self._update(group, nodes=nodes, state=state, seconds=seconds)
            for node_id in filter(None, nodes):
                self._watch(self._move_after_death, node_id)
            if state != "CREATED":
                self._planner.add(group.view, group.arrival)
            self._nodes.changes.notify()  # which planning waits on, and so does work that could move there

    def _is_alive(self, node_id: str) -> bool:
        return node_id in self._nodes.all and self._nodes.all[node_id].alive

    async def _order(self, group: Group, node_ids: Iterable[str], plan: Plan) -> list[str]:
        """Return the nodes that hold their part of `plan`."""
        spec, version = group.view.spec, group.view.version + 1
        self._update(group, version=version)
        await self._table.saved(spec.id)
        agreed = []

        async def order(node_id: str) -> None:
            node = self._nodes.all[node_id]
            part = tuple((index, spec.bundles[index].shape) for index, n in enumerate(plan) if n == node_id)
            with contextlib.suppress(NodeDied):
                held, load = await self._directory.call_node(
                    node.info.ref, m.HoldBundles(spec.id, version, part)
                )
                self._nodes.update_load(node, load, with_waiting=False)
                if held:
                    agreed.append(node_id)

        live = list(filter(self._is_alive, dict.fromkeys(node_ids)))
        if len(live) == 1:  # the usual case, which need not pay for a nursery
            await order(live[0])
        else:
            async with trio.open_nursery() as nursery:
                for node_id in live:
                    nursery.start_soon(order, node_id)
        return agreed

    async def _keep_planning(self) -> None:
        while True:
            await self._nodes.changes.next()
            self._plan()

    def _plan(self) -> None:
        """Room that plans under way will take counts as used, so that two plans never block each other."""
        if not self._planner.waiting:
            return
        nodes = self._nodes.alive()
        whole = {node.info.ref.id: Room(node.info.labels, node.info.resources) for node in nodes}
        rooms = {node.info.ref.id: Room(node.info.labels, dict(node.load.available)) for node in nodes}
        for group, plan in self._plans.items():
            take_planned(rooms, group.view, plan)
        for group_id, outcome in self._planner.plan(rooms, whole).items():
            group = self.living[group_id]
            if isinstance(outcome, bool):
                self._set_feasible(group, outcome)
            else:
                self._plans[group] = outcome
                self._update(group, attempts=group.view.attempts + 1, is_feasible=True)
        if self._planner.waits_for_room and not self._is_polling:
            self._is_polling = True
            self._loop.spawn(self._poll_for_room)

    def _set_feasible(self, group: Group, is_feasible: bool) -> None:
        spec = group.view.spec
        if is_feasible != group.view.is_feasible:
            self._update(group, is_feasible=is_feasible)
            if spec.owners and not is_feasible:
                bundles = [to_quantities(bundle.shape) for bundle in spec.bundles]
                text = f"a {spec.strategy} placement group of {bundles} stays pending: no nodes can hold it"
                self._jobs.warn(spec.owners[0], text)

    async def _poll_for_room(self) -> None:
        while self._planner.waits_for_room:
            await self._nodes.refresh_loads(with_waiting=False)
            await trio.sleep(_POLL_SECONDS)
        self._is_polling = False
