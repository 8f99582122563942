"""Carries one incarnation of an actor from its lease request to its confirmed end."""

from __future__ import annotations

from collections.abc import Callable

from tinyray._gcs.actor import Actor, KillOrder
from tinyray._gcs.placement import Placer
from tinyray._model.death import Death
from tinyray._model.members import Peer
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory, NodeDied
from tinyray._wire.leasing import LeaseSeeker
from tinyray._wire.loop import Changes, race


class Incarnation:
    def __init__(
        self,
        actor: Actor,
        changes: Changes,
        directory: Directory,
        placer: Placer,
        publish: Callable[[], None],
    ) -> None:
        self._actor = actor
        self._changes = changes
        self._directory = directory
        self._placer = placer
        self._publish = publish
        self._constructor_error = ""

    async def run(self) -> Death:
        actor, spec = self._actor, self._actor.spec
        identity = (spec.id, actor.incarnation)
        request = m.RequestWorkerLease(
            f"{spec.id}.{actor.incarnation}", spec.job_id, spec.demand, actor=identity
        )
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
        death = await self._live(answer.worker)
        return death.replace(detail=self._constructor_error or death.detail)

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
        assert actor.arguments is not None
        start = m.StartActor(worker.id, actor.spec, actor.incarnation, actor.arguments)
        outcome = await self._directory.call_node(worker.node, start)
        if isinstance(outcome, Death):
            return outcome
        if outcome is None:
            actor.constructed()
        else:
            self._constructor_error = outcome
            actor.kill(KillOrder("constructor_failed", 0), final=True)
        self._publish()
        return await self._directory.call_node(worker.node, m.AwaitWorkerExit(worker.id))
