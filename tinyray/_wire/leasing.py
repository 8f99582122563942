"""The requester's side of a lease, which clients use for tasks and the GCS for actors."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable

from tinyray._model.members import NodeRef
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory, NodeDied


class LeaseSeeker:
    """Follows raylets' redirections. If `seek` is cancelled, `withdraw` must follow."""

    def __init__(self, directory: Directory, request: m.RequestWorkerLease) -> None:
        self._directory = directory
        self._request = request
        self._hops = 0
        self.node: NodeRef | None = None  # where the request may now be

    @property
    def lease_id(self) -> str:
        return f"{self._request.lease_id}.{self._hops}"

    async def seek(
        self,
        choose: Callable[[], Awaitable[m.Placement | m.Unschedulable]],
        first: m.Placement | None = None,
    ) -> m.LeaseGrant | m.LeaseDenied | m.Unschedulable:
        place = first or await choose()
        while isinstance(place, m.Placement):
            self.node = place.node
            request = self._request.replace(lease_id=self.lease_id, pinned=place.pinned)
            try:
                reply = await self._directory.call_node(place.node, request)
            except NodeDied:
                self.node = None
                place = await choose()
            else:
                if not isinstance(reply, NodeRef):
                    return reply
                place = m.Placement(reply, pinned=False)
            self._hops += 1
        return place

    async def withdraw(self) -> None:
        """Repeat the cancel until its outcome is known, and return a lease that was granted meanwhile."""
        if self.node:
            with contextlib.suppress(NodeDied):
                if await self._directory.call_node(self.node, m.CancelWorkerLease(self.lease_id)):
                    await self._directory.call_node(self.node, m.ReturnWorkerLease(self.lease_id))
