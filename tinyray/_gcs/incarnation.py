"""Carries one incarnation of an actor from its lease request to its confirmed end."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from tinyray._gcs.actor import Actor, KillOrder
from tinyray._gcs.placement import Placer
from tinyray._model.death import Death
from tinyray._model.members import Peer
from tinyray._model.specs import ActorState
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory, NodeDied
from tinyray._wire.leasing import LeaseSeeker
from tinyray._wire.waits import Changes, race


class Incarnation:
    def __init__(
        self,
        actor: Actor,
        changes: Changes,
        directory: Directory,
        placer: Placer,
        head: m.HeadId,
        publish: Callable[[], None],
        saved: Callable[[], Awaitable[None]],
    ) -> None:
        self._actor = actor
        self._changes = changes
        self._directory = directory
        self._placer = placer
        self._publish = publish
        self._saved = saved
        self._head = head

    async def run(self) -> Death:
        """If it has a worker already, an earlier head placed it."""
        placed = self._actor.worker or await self._place()
        if isinstance(placed, Death):
            return placed
        death = await self._live(placed)
        return death.replace(detail=self._actor.constructor_error or death.detail)

    async def _place(self) -> Peer | Death:
        actor, spec = self._actor, self._actor.spec
        identity = (spec.id, actor.incarnation)
        lease_id = f"{spec.id}.{actor.incarnation}.{self._head.session_id}"
        demand = spec.demand.replace(is_retriable=actor.has_restarts_left)
        request = m.RequestWorkerLease(lease_id, spec.job_id, demand, actor=identity, head=self._head)
        seeker = LeaseSeeker(self._directory, request)
        answer = await race(lambda: self._seek(seeker), lambda: self._changes.until(lambda: actor.order))
        if actor.order:
            await seeker.withdraw()
            return Death(actor.order.cause)
        if isinstance(answer, m.Unschedulable | m.LeaseDenied):
            actor.doomed = True
            return Death(answer.cause, detail=answer.reason)
        assert answer is not None
        actor.placed(answer.worker)
        self._publish()
        return answer.worker

    async def _seek(self, seeker: LeaseSeeker) -> m.LeaseGrant | m.LeaseDenied | m.Unschedulable | None:
        spec = self._actor.spec
        await self._changes.until(lambda: self._actor.arguments)
        near = spec.owner.node.id if spec.demand.shape else None
        return await seeker.seek(lambda: self._placer.choose(spec.demand, near))

    async def _live(self, worker: Peer) -> Death:
        """Until there is a kill order, watch the worker. From then on, only the kill's answer counts."""
        actor = self._actor
        try:
            death = await race(
                lambda: self._start_and_watch(worker), lambda: self._changes.until(lambda: actor.order)
            )
            while death is None:
                sent = actor.order
                assert sent is not None
                await self._saved()  # or a later head would take this death for a crash
                kill = m.KillLocalActor(worker.id, actor.spec.id, actor.incarnation, *sent)
                death = await race(
                    lambda kill=kill: self._directory.call_node(worker.node, kill),  # type: ignore[misc]
                    lambda sent=sent: self._changes.until(lambda: actor.order != sent),  # type: ignore[misc]
                )
        except NodeDied as lost:
            return lost.death
        return death

    async def _start_and_watch(self, worker: Peer) -> Death | None:
        actor = self._actor
        await self._saved()  # so that no constructor runs on a worker that a later head does not know
        if actor.state in (ActorState.PENDING_CREATION, ActorState.RESTARTING):
            assert actor.arguments is not None
            start = m.StartActor(worker.id, actor.spec, actor.incarnation, actor.arguments)
            outcome = await self._directory.call_node(worker.node, start)
            if isinstance(outcome, Death):
                return outcome
            if outcome is None:
                actor.constructed()
            else:
                actor.constructor_error = outcome
                actor.kill(KillOrder("constructor_failed", 0), final=True)
            self._publish()
        return await self._directory.call_node(worker.node, m.AwaitWorkerExit(worker.id))
