"""The table of placement groups. It reserves their bundles, and again after the loss of a node.

Each order tells a raylet all that it is to hold of a group. Its version is stored before it is sent, so a
new head undoes whatever an old one left half done by ordering, once more, what the table says.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import trio

from tinyray._gcs.jobs import Jobs
from tinyray._gcs.journal import Journal, Table
from tinyray._gcs.nodes import Nodes
from tinyray._gcs.packing import Room, pack, take
from tinyray._model.groups import GroupView
from tinyray._model.recent import Recent
from tinyray._model.resources import to_quantities
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory, NodeDied
from tinyray._wire.loop import Loop
from tinyray._wire.rpc import Handlers
from tinyray._wire.waits import Changes, race
from tinyray.exceptions import RaySystemError

_POLL_SECONDS = 0.05  # a raylet does not see a lease fall idle, so it has to be asked


@dataclass(eq=False)
class Group:
    view: GroupView
    created_at: float
    plan: tuple[str, ...] | None = None  # while raylets are being ordered to follow it
    changes: Changes = field(default_factory=Changes)


class Groups:
    def __init__(self, loop: Loop, directory: Directory, nodes: Nodes, jobs: Jobs, journal: Journal) -> None:
        self.living: dict[str, Group] = {}
        self.removed: Recent[str, GroupView] = Recent()
        self._loop = loop
        self._directory = directory
        self._nodes = nodes
        self._jobs = jobs
        self._unplaced: dict[Group, None] = {}
        self._table: Table[GroupView] = journal.table("groups")
        self._removed_table: Table[GroupView] = journal.table("removed_groups", self.removed.limit)
        self.removed.update(self._removed_table.stored())
        for view in self._table.stored().values():
            self._add(Group(view, trio.current_time(), plan=view.nodes))
        loop.spawn(self._keep_planning)
        loop.spawn(self._keep_loads_fresh)

    def handlers(self) -> Handlers:
        return {
            m.CreateGroup: self._create,
            m.RemoveGroup: self._remove,
            m.GetGroup: self._get,
            m.FindGroup: lambda request: self._find(request.namespace, request.name),
            m.ListGroups: lambda _: (*self.removed.values(), *(g.view for g in self.living.values())),
            m.AwaitGroupReady: self._await_ready,
        }

    async def view(self, group_id: str) -> GroupView | None:
        await self._table.saved(group_id)
        return group.view if (group := self.living.get(group_id)) else self.removed.get(group_id)

    async def _get(self, request: m.GetGroup) -> GroupView | None:
        return await self.view(request.group_id)

    def _find(self, namespace: str, name: str) -> GroupView | None:
        views = (group.view for group in self.living.values() if group.view.state != "REMOVED")
        return next((v for v in views if (v.spec.namespace, v.spec.name) == (namespace, name)), None)

    async def _create(self, request: m.CreateGroup) -> None:
        spec = request.spec
        if spec.id not in self.living and spec.id not in self.removed:
            if spec.name and self._find(spec.namespace, spec.name):
                raise RaySystemError(
                    f"a placement group with the name {spec.name!r} already exists in namespace "
                    f"{spec.namespace!r}: fetch it with get_placement_group(), or choose another name"
                )
            self._add(Group(GroupView(spec, "PENDING", ("",) * len(spec.bundles)), trio.current_time()))
        await self._table.saved(spec.id)

    def _add(self, group: Group) -> None:
        self.living[group.view.spec.id] = group
        self._update(group)
        self._loop.spawn(self._supervise, group, group.plan is not None)

    async def _remove(self, request: m.RemoveGroup) -> None:
        if group := self.living.get(request.group_id):
            self._update(group, state="REMOVED")
            await group.changes.until(lambda: request.group_id not in self.living)

    async def _await_ready(self, request: m.AwaitGroupReady) -> bool:
        if group := self.living.get(request.group_id):
            await group.changes.until(lambda: group.view.state in ("CREATED", "REMOVED"))
        view = await self.view(request.group_id)
        return view is not None and view.state != "REMOVED"

    def _update(self, group: Group, **changes: Any) -> None:
        view = group.view = group.view.replace(**changes)
        self._table.put(view.spec.id, view)
        if view.state in ("PENDING", "RESCHEDULING"):
            self._unplaced[group] = None
        else:
            self._unplaced.pop(group, None)
        group.changes.notify()
        self._nodes.changes.notify()  # which is what planning, and work for this group, wait on

    async def _supervise(self, group: Group, is_resumed: bool) -> None:
        spec = group.view.spec
        await race(
            lambda: group.changes.until(lambda: group.view.state == "REMOVED"),
            lambda: self._keep_reserved(group, is_resumed),
            lambda: self._owners_end(spec.owners),
        )
        self._update(group, state="REMOVED")
        holders = self._nodes.all if is_resumed else (*group.view.nodes, *(group.plan or ()))
        await self._order(group, holders, ())
        self.removed[spec.id] = self.living.pop(spec.id).view
        self._removed_table.put(spec.id, group.view)
        self._table.delete(spec.id)
        group.changes.notify()

    async def _owners_end(self, job_ids: tuple[str, ...]) -> None:
        if not job_ids:
            await trio.sleep_forever()
        for job_id in job_ids:
            await self._jobs.end(job_id)

    async def _keep_reserved(self, group: Group, is_resumed: bool) -> None:
        if is_resumed and group.view.state != "REMOVED":
            await self._order(group, self._nodes.all, group.view.nodes)
            self._settle(group, group.view.nodes)
        while True:
            await race(
                lambda: group.changes.until(lambda: group.plan),
                *(lambda n=node: self._nodes.death(n) for node in dict.fromkeys(group.view.nodes) if node),
            )
            self._settle(group, await self._reserve(group, group.plan) if group.plan else group.view.nodes)

    async def _reserve(self, group: Group, plan: tuple[str, ...]) -> tuple[str, ...]:
        """Return where the bundles are now."""
        before = group.view.nodes
        asked = [node for node, old in zip(plan, before, strict=True) if not old]
        agreed = await self._order(group, asked, plan)
        if any(before) or all(node in agreed for node in asked):  # work may already run in a mended part
            return tuple(
                old or (node if node in agreed else "") for node, old in zip(plan, before, strict=True)
            )
        await self._order(group, asked, ())
        await trio.sleep(_POLL_SECONDS)  # sums can promise room that no single GPU has
        return before

    def _settle(self, group: Group, nodes: tuple[str, ...]) -> None:
        view = group.view
        if view.state != "REMOVED":
            group.plan = None
            nodes = tuple(node if self._is_alive(node) else "" for node in nodes)
            state = "CREATED" if all(nodes) else "PENDING" if view.state == "PENDING" else "RESCHEDULING"
            is_first = (view.state, state) == ("PENDING", "CREATED")
            seconds = trio.current_time() - group.created_at if is_first else view.seconds
            self._update(group, nodes=nodes, state=state, seconds=seconds)

    def _is_alive(self, node_id: str) -> bool:
        return node_id in self._nodes.all and self._nodes.all[node_id].alive

    async def _order(self, group: Group, node_ids: Iterable[str], plan: tuple[str, ...]) -> list[str]:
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
                self._nodes.update_load(node, load)
                if held:
                    agreed.append(node_id)

        async with trio.open_nursery() as nursery:
            for node_id in filter(self._is_alive, dict.fromkeys(node_ids)):
                nursery.start_soon(order, node_id)
        return agreed

    async def _keep_planning(self) -> None:
        while True:
            if self._unplaced:
                self._plan()
            await self._nodes.changes.next()

    def _plan(self) -> None:
        """Oldest first. What plans under way will take is left out, so that two never block each other."""
        nodes = self._nodes.alive()
        whole = {node.info.ref.id: Room(node.info.labels, node.info.resources) for node in nodes}
        rooms = {node.info.ref.id: Room(node.info.labels, dict(node.load.available)) for node in nodes}
        answers: dict[object, bool] = {}  # whether groups like one that found no room are feasible
        for group in sorted(self._unplaced, key=lambda group: not group.plan):
            view, spec = group.view, group.view.spec
            kind = (spec.bundles, spec.strategy, spec.common_label, view.nodes)
            if not group.plan and kind not in answers:
                group.plan = pack(spec, view.nodes, rooms)
                if group.plan:
                    self._update(group, attempts=view.attempts + 1, is_feasible=True)
                else:
                    answers[kind] = pack(spec, ("",) * len(view.nodes), whole) is not None
            if group.plan:
                for bundle, node, old in zip(spec.bundles, group.plan, view.nodes, strict=True):
                    if node in rooms and not old:
                        take(rooms[node].free, bundle.shape)
            elif answers[kind] != view.is_feasible:
                self._update(group, is_feasible=answers[kind])
                if spec.owners and not answers[kind]:
                    bundles = [to_quantities(bundle.shape) for bundle in spec.bundles]
                    text = (
                        f"a {spec.strategy} placement group of {bundles} stays pending: no nodes can hold it"
                    )
                    self._jobs.warn(spec.owners[0], text)

    async def _keep_loads_fresh(self) -> None:
        while True:
            await self._nodes.changes.until(
                lambda: any(group.view.is_feasible and not group.plan for group in self._unplaced)
            )
            await self._nodes.refresh_loads()
            await trio.sleep(_POLL_SECONDS)
