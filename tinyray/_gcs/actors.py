"""The table of actors and their names. One task supervises each actor through all its incarnations."""

from __future__ import annotations

import contextlib

import trio

from tinyray._gcs.actor import Actor, KillOrder
from tinyray._gcs.incarnation import Incarnation
from tinyray._gcs.jobs import Jobs
from tinyray._gcs.journal import Journal, Table
from tinyray._gcs.nodes import Nodes
from tinyray._gcs.placement import Placer
from tinyray._gcs.rows import ActorRow
from tinyray._model.death import MEMORY_CAUSES, Cause, Death
from tinyray._model.members import NodeRef, Peer
from tinyray._model.recent import Recent
from tinyray._model.specs import ActorSpec, ActorState, ActorView
from tinyray._wire import messages as m
from tinyray._wire.codec import encode
from tinyray._wire.directory import Directory, NodeDied
from tinyray._wire.loop import Loop
from tinyray._wire.rpc import Handlers
from tinyray._wire.waits import Changes, keep_forgetting
from tinyray.exceptions import ActorAlreadyExistsError, RaySystemError

_ARMING_PATIENCE_SECONDS = 0.1
_FIRST_CALL_SECONDS = 0.2  # a constructor can fail before its creator has got to the next line
_FAILURES: tuple[Cause, ...] = (
    "constructor_failed",
    "setup_failed",
    "crashed",
    "unschedulable",
    *MEMORY_CAUSES,
)
_REPORTED_RESTARTS = 3  # and then the 10th, the 100th and so on
_MAX_STORED_BYTES = 128 << 20
_UNCREATED = (ActorState.DEPENDENCIES_UNREADY, ActorState.PENDING_CREATION)  # no caller is told of these

_FORGOTTEN = ActorView(
    2**62, ActorState.DEAD, 0, death=Death("crashed", detail="the cluster has no record of it")
)


class Actors:
    def __init__(
        self, loop: Loop, directory: Directory, nodes: Nodes, jobs: Jobs, placer: Placer, journal: Journal
    ) -> None:
        self.living: dict[str, Actor] = {}
        self.dead: Recent[str, Actor] = Recent()
        self.killers: Recent[str, int | None] = Recent()  # the pid behind each actor's latest kill
        self._loop = loop
        self._directory = directory
        self._nodes = nodes
        self._jobs = jobs
        self._placer = placer
        self._names: dict[tuple[str, str], Actor] = {}
        self._changes: dict[Actor, Changes] = {}
        self._destroyed_early: Recent[str, Cause] = Recent()
        self._watched_owners: dict[str, None] = {}
        self._journal = journal
        self._table: Table[ActorRow] = journal.table("actors")
        self._dead_table: Table[ActorRow] = journal.table("dead_actors", self.dead.limit)
        self._early_table: Table[Cause] = journal.table("early_kills", self._destroyed_early.limit)
        self._destroyed_early.update(self._early_table.stored())
        self.dead.update(
            (actor_id, Actor.from_row(row)) for actor_id, row in self._dead_table.stored().items()
        )
        for row in self._table.stored().values():
            self._take_on(Actor.from_row(row))
        loop.spawn(keep_forgetting, self.dead, self.killers)

    def handlers(self) -> Handlers:
        return {
            m.RegisterActor: self._register,
            m.SupplyArguments: self._supply,
            m.FindActor: self._find,
            m.AwaitActorChange: self._await_change,
            m.DestroyActor: self._destroy,
            m.AnnounceExit: self._on_exit,
            m.AwaitActorExit: self._await_exit,
            m.AwaitOrphansGone: lambda request: self._await_orphans(request.worker_id),
        }

    async def end_job(self, job_id: str) -> None:
        await self._end_all(
            [actor for actor in self.living.values() if actor.spec.job_id == job_id], "job_ended"
        )

    async def _register(self, request: m.RegisterActor) -> None:
        if self._journal.is_durable and not self._is_known(request.spec.id):
            await self._admit(request)
        if not self._is_known(request.spec.id):
            self._create(request)
        await self._table.saved(request.spec.id)

    def _is_known(self, actor_id: str) -> bool:
        return actor_id in self.living or actor_id in self.dead

    async def _admit(self, request: m.RegisterActor) -> None:
        name, size = request.spec.class_name, len(encode(request))
        if size > _MAX_STORED_BYTES:
            raise RaySystemError(
                f"cannot store actor {name}: with its arguments it is over "
                f"{_MAX_STORED_BYTES >> 20} MiB. put() what is large, and pass the ref"
            )
        await self._journal.admit(f"actor {name}", size)

    def _create(self, request: m.RegisterActor) -> None:
        spec = request.spec
        job = self._jobs.get(spec.owner.job_id)
        if job is None:
            raise RaySystemError("cannot create an actor: this job has ended")
        if (spec.namespace, spec.name) in self._names:
            raise ActorAlreadyExistsError(
                f"the name {spec.name!r} is already taken by an actor in namespace {spec.namespace!r}: "
                "fetch it with get_actor(), pass get_if_exists=True, or choose another name"
            )
        actor = Actor(spec)
        if spec.detached:
            self._jobs.add(job.replace(id=spec.job_id))
        if request.arguments:
            actor.supply(request.arguments)
        if cause := self._destroyed_early.get(spec.id):
            actor.kill(KillOrder(cause, 0), final=True)
        self._take_on(actor)
        self._publish(actor)

    def _take_on(self, actor: Actor) -> None:
        """It is new, or at any stage at which an earlier head left it."""
        spec = actor.spec
        self.living[spec.id] = actor
        self._changes[actor] = Changes()
        if spec.name is not None and not actor.doomed:
            self._names[spec.namespace, spec.name] = actor
        if _needs_owner(actor) and spec.owner.id not in self._watched_owners:
            self._watched_owners[spec.owner.id] = None
            self._loop.spawn(self._watch_owner, spec.owner)
        self._loop.spawn(self._supervise, actor)

    async def _supply(self, request: m.SupplyArguments) -> None:
        if actor := self.living.get(request.actor_id):
            actor.supply(request.arguments)
            self._publish(actor)
        await self._table.saved(request.actor_id)

    async def _find(self, request: m.FindActor) -> ActorSpec | None:
        if actor := self._names.get((request.namespace, request.name)):
            await self._table.saved(actor.spec.id)
        return actor.spec.replace(code=b"") if actor else None

    async def _supervise(self, actor: Actor) -> None:
        changes = self._changes[actor]
        while actor.state is not ActorState.DEAD:
            incarnation = Incarnation(
                actor,
                changes,
                self._directory,
                self._placer,
                self._nodes.head,
                lambda: self._publish(actor),
                lambda: self._table.saved(actor.spec.id),
            )
            actor.ended(await incarnation.run())
            self._publish(actor)
            self._report_restart(actor)
        self.dead[actor.spec.id] = self.living.pop(actor.spec.id)
        self._table.delete(actor.spec.id)
        self._dead_table.put(actor.spec.id, actor.row)
        del self._changes[actor]
        if actor.spec.detached:
            self._jobs.stop(actor.spec.job_id)
        await self._report_unheard_failure(actor)

    def _report_restart(self, actor: Actor) -> None:
        """Warn, since the actor lost its state even if no call failed. A crash loop warns ever less."""
        count, death = actor.incarnation, actor.death
        if actor.state is ActorState.DEAD or not death or death.cause == "killed":
            return
        if count > _REPORTED_RESTARTS and str(count).rstrip("0") != "1":
            return
        job_id = actor.spec.owner.job_id
        text = f"actor {actor.spec.class_name} is restarted (restart {count:,}), because {death}"
        if death.cause == "node_died" and actor.last_worker:
            self._loop.spawn(self._jobs.warn_if_it_outlives, job_id, actor.last_worker.node.id, text)
        else:
            self._jobs.warn(job_id, text)

    async def _report_unheard_failure(self, actor: Actor) -> None:
        """Callers learn of a death from their calls. If there are none, nobody else would."""
        if actor.death and actor.death.cause in _FAILURES and not actor.has_callers:
            await trio.sleep(_FIRST_CALL_SECONDS)
            if not actor.has_callers:
                text = f"actor {actor.spec.class_name} has failed before anybody called it: {actor.death}"
                self._jobs.warn(actor.spec.owner.job_id, text)

    def _publish(self, actor: Actor) -> None:
        spec = actor.spec
        if actor.doomed and spec.name is not None and self._names.get((spec.namespace, spec.name)) is actor:
            del self._names[spec.namespace, spec.name]
        if self._journal.is_durable:
            self._table.put(spec.id, actor.row)
        self._changes[actor].notify()

    async def _destroy(self, request: m.DestroyActor) -> int:
        actor = self.living.get(request.actor_id)
        if actor is None:
            if request.actor_id not in self.dead:
                self._destroyed_early[request.actor_id] = request.cause
                self._early_table.put(request.actor_id, request.cause)
            await self._early_table.saved(request.actor_id)
            await self._table.saved(request.actor_id)
            return _FORGOTTEN.version
        if request.order_id not in actor.obeyed:  # a repeat must not hit the next incarnation
            if not actor.order:
                self.killers[request.actor_id] = request.asker_pid
            applies = actor.kill(KillOrder(request.cause, request.grace_seconds), final=request.final)
            actor.obeyed[request.order_id] = actor.incarnation + applies
            self._publish(actor)
        spared = actor.obeyed[request.order_id]
        await self._table.saved(request.actor_id)
        # The caller may go on to hold the GIL that the raylet needs, so first let the order take effect.
        with trio.move_on_after(_ARMING_PATIENCE_SECONDS):
            if actor.worker and actor.incarnation < spared:
                armed = m.AwaitDeadlineArmed(actor.worker.id, request.grace_seconds)
                await self._directory.tell_node(actor.worker.node, armed)
            else:
                await self._until_past(actor, spared)
        return spared

    def _on_exit(self, request: m.AnnounceExit) -> None:
        actor = self.living.get(request.actor_id)
        if actor and actor.worker and actor.worker.id == request.worker_id and not actor.order:
            actor.doomed = True
            self._publish(actor)

    async def _await_change(self, request: m.AwaitActorChange) -> ActorView:
        actor = self.living.get(request.actor_id) or self.dead.get(request.actor_id)
        if actor is None:
            return _FORGOTTEN
        actor.has_callers |= request.has_calls
        while actor in self._changes and (actor.version <= request.version or actor.state in _UNCREATED):
            await self._changes[actor].next()
        view = actor.view
        await self._table.saved(request.actor_id)
        return view

    async def _await_exit(self, request: m.AwaitActorExit) -> None:
        if actor := self.living.get(request.actor_id):
            await self._until_past(actor, request.incarnation)

    async def _until_past(self, actor: Actor, incarnation: int) -> None:
        while actor.incarnation < incarnation and actor in self._changes:
            await self._changes[actor].next()

    async def _end_all(self, actors: list[Actor], cause: Cause) -> None:
        for actor in actors:
            actor.kill(KillOrder(cause, 0), final=True)
            self._publish(actor)
        for actor in actors:
            await self._until_past(actor, actor.incarnation + 1)

    async def _watch_owner(self, owner: Peer) -> None:
        await self._directory.peer_death(owner)
        del self._watched_owners[owner.id]
        await self._end_owned(owner.id)

    async def _end_owned(self, owner_id: str) -> None:
        owned = [a for a in self.living.values() if a.spec.owner.id == owner_id and _needs_owner(a)]
        await self._end_all(owned, "owner_died")

    async def _await_orphans(self, worker_id: str) -> None:
        async def on_node(node: NodeRef) -> None:
            with contextlib.suppress(NodeDied):
                for orphan in await self._directory.call_node(node, m.EndOrphans(worker_id)):
                    nursery.start_soon(self._await_orphans, orphan)

        async with trio.open_nursery() as nursery:
            for node in self._nodes.alive():
                nursery.start_soon(on_node, node.info.ref)
            await self._end_owned(worker_id)
            for actor in self.dead.values():
                if actor.spec.owner.id == worker_id and actor.last_worker:
                    nursery.start_soon(self._await_orphans, actor.last_worker.id)


def _needs_owner(actor: Actor) -> bool:
    return not actor.spec.detached or actor.arguments is None
