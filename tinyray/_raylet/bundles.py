"""Reserves placement groups' bundles from this node's resources, and ends what runs in them."""

from __future__ import annotations

from tinyray._model.members import NodeLoad
from tinyray._model.recent import Recent
from tinyray._model.resources import Shape
from tinyray._raylet.leases import GROUP_REMOVED
from tinyray._raylet.ledger import Ledger
from tinyray._raylet.pool import WorkerPool
from tinyray._raylet.scheduler import Scheduler
from tinyray._wire import messages as m
from tinyray._wire.rpc import Handlers


class Bundles:
    def __init__(self, scheduler: Scheduler, pool: WorkerPool) -> None:
        self._scheduler = scheduler
        self._table = scheduler.table
        self._pool = pool
        self._versions: Recent[str, int] = Recent()

    def handlers(self) -> Handlers:
        return {m.HoldBundles: self._hold}

    async def _hold(self, order: m.HoldBundles) -> tuple[bool, NodeLoad]:
        if order.version < self._versions.get(order.group_id, 0):
            return False, self._scheduler.load(with_waiting=False)
        self._versions[order.group_id] = order.version
        wanted = dict(order.bundles)
        held = self._table.bundles.pop(order.group_id, {})
        unwanted = [index for index in held if index not in wanted]
        for index in unwanted:
            held.pop(index).close()
        held |= self._reserve(order.group_id, {i: shape for i, shape in wanted.items() if i not in held})
        if held:
            self._table.bundles[order.group_id] = held
        if unwanted or not wanted:  # the repeat of a removal also waits for its workers
            running = self._scheduler.drop(self._table.has_lost_its_bundle, GROUP_REMOVED)
            await self._pool.end_all(running, "group_removed", 0)
        else:
            self._scheduler.reschedule()
        return len(held) == len(wanted), self._scheduler.load(with_waiting=False)

    def _reserve(self, group_id: str, shapes: dict[int, Shape]) -> dict[int, Ledger]:
        """All of them, or none."""
        reserved: dict[int, Ledger] = {}
        for index, shape in shapes.items():
            self._table.take_back_idle(shape)
            bundle = (
                self._table.ledger.reserve_bundle(group_id, index, shape) if self._scheduler.is_open else None
            )
            if bundle is None:
                for bundle in reserved.values():
                    bundle.close()
                return {}
            reserved[index] = bundle
        return reserved
