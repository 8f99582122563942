"""Creating, finding and killing actors.

A handle wraps a hidden ref whose id is the actor's. Pending calls pin it, and when its owner frees it
the actor is told to exit.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Awaitable, Callable, Mapping
from random import Random
from typing import Any

import trio

from tinyray._boundary import commit
from tinyray._core_worker.actor_submitter import ActorTaskSubmitter
from tinyray._core_worker.identity import Identity
from tinyray._core_worker.links import Links
from tinyray._core_worker.ref import Ref, RefArguments
from tinyray._core_worker.reference_counter import ReferenceCounter
from tinyray._core_worker.results import Results
from tinyray._core_worker.scopes import TaskScope
from tinyray._model.death import Cause
from tinyray._model.ids import new_id
from tinyray._model.members import NOBODY
from tinyray._model.payloads import Payload
from tinyray._model.recent import Recent
from tinyray._model.specs import ActorSpec, ActorState, Arguments
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory, PeerDied
from tinyray._wire.loop import Loop
from tinyray._wire.waits import race

_OWNER_PATIENCE_SECONDS = 0.1


class Actors:
    def __init__(
        self,
        me: Identity,
        loop: Loop,
        directory: Directory,
        random: Random,
        references: ReferenceCounter,
        results: Results,
        links: Links,
        ask: Callable[[m.Request[Any]], Awaitable[Any]],
    ) -> None:
        self.owned: set[str] = set()
        # By actor id: the class's name and the refs that a constructor may still need.
        self.constructors_served: dict[str, tuple[str, RefArguments, Ref | None]] = {}
        self._me = me
        self._loop = loop
        self._directory = directory
        self._random = random
        self._references = references
        self._results = results
        self._links = links
        self._ask = ask
        self._submitters: dict[bytes, ActorTaskSubmitter] = {}
        self._killed: Recent[str, None] = Recent(100)

    def submitter(
        self, handle: Ref, class_name: str, in_order: bool, group_limits: Mapping[str, int]
    ) -> ActorTaskSubmitter:
        actor_id, links = handle._id, self._links

        def is_needed() -> bool:
            if not self._references.find(actor_id):
                del self._submitters[actor_id]
            return actor_id in self._submitters

        if actor_id not in self._submitters:
            self._references.track(handle)
            self._submitters[actor_id] = ActorTaskSubmitter(
                actor_id,
                class_name,
                in_order,
                group_limits,
                self._loop,
                self._directory,
                links.manager,
                links,
            )
            self._loop.spawn(self._submitters[actor_id].run, is_needed)
        return self._submitters[actor_id]

    async def create(
        self,
        spec: ActorSpec,
        values: Payload,
        dependencies: RefArguments,
        pins: Ref | None,
        scope: TaskScope | None,
    ) -> Ref:
        actor_id = bytes.fromhex(spec.id)
        with commit:
            if spec.detached:
                handle = self._references.adopt((actor_id, NOBODY))
            else:
                handle = self._references.owned_ref(actor_id)
                tracker = self._references.track(handle)
                tracker.on_drop = lambda: self._loop.spawn(self._release, spec.id, scope)
                self.owned.add(spec.id)
                if scope:
                    scope.actors[spec.id] = None
        arguments = _arguments(values, dependencies)
        try:
            await self._ask(m.RegisterActor(spec, arguments))
        except BaseException:
            self._loop.spawn(self.kill, spec.id, "killed", 0)  # it may have been registered all the same
            raise
        if pins or dependencies:
            self._loop.spawn(self._keep_arguments, spec, arguments is None, values, dependencies, pins)
        return handle

    async def find(self, namespace: str, name: str, *, must_stay: bool) -> tuple[Ref, ActorSpec] | None:
        """With `must_stay`, wait for as long as it takes to be sure that it is not on its way out."""
        while spec := await self._ask(m.FindActor(namespace, name)):
            with commit:
                owner = NOBODY if spec.detached else spec.owner
                handle = self._references.adopt((bytes.fromhex(spec.id), owner))
            cause = None
            with trio.move_on_after(math.inf if must_stay else _OWNER_PATIENCE_SECONDS):
                cause = await self._why_it_is_leaving(handle)
            exit_call = (submitter := self._submitters.get(handle._id)) and submitter.exit_call
            if cause:  # the GCS has yet to hear of that, so free the name
                await self.kill(spec.id, cause, self._me.settings.kill_timeout)
            elif must_stay and exit_call and exit_call._payload is None:
                await self._results.any_ready([exit_call])
            else:
                return handle, spec
        return None

    async def _why_it_is_leaving(self, handle: Ref) -> Cause | None:
        """Nobody pins a handle that was found by name, so its owner may have let go of the actor already."""
        if handle._owner.id == NOBODY.id:
            return None
        if handle._owner is self._me.peer:
            return None if handle._tracker else "out_of_scope"
        await self._references.borrowing.record([(handle._id, handle._owner)])
        try:
            is_held = await self._directory.call_peer(handle._owner, m.IsHeld(handle._id))
        except PeerDied:
            return "owner_died"
        return None if is_held else "out_of_scope"

    async def kill(self, actor_id: str, cause: Cause, grace_seconds: float, final: bool = True) -> int:
        """Return the first incarnation that is spared."""
        order = m.DestroyActor(new_id(self._random), actor_id, cause, grace_seconds, final, self._me.peer.pid)
        spared = await self._directory.call_gcs(order)
        if final:
            self._killed[actor_id] = None
        with commit:
            if submitter := self._submitters.get(bytes.fromhex(actor_id)):
                submitter.avoid_incarnations_before(spared)
        return spared

    async def _release(self, actor_id: str, scope: TaskScope | None) -> None:
        self.owned.discard(actor_id)
        if actor_id not in self._killed:
            await self.kill(actor_id, "out_of_scope", self._me.settings.kill_timeout)
        if scope:
            await self._directory.call_gcs(m.AwaitActorExit(actor_id, sys.maxsize))
            with commit:
                scope.actors.pop(actor_id, None)
                scope.shrank()

    async def _keep_arguments(
        self, spec: ActorSpec, is_unsent: bool, values: Payload, dependencies: RefArguments, pins: Ref | None
    ) -> None:
        """Hold the constructor's refs for as long as it may still have to run."""
        call_gcs = self._directory.call_gcs

        async def supply() -> None:
            for _, ref in dependencies:
                await self._results.any_ready([ref])
            if arguments := _arguments(values, dependencies):
                await call_gcs(m.SupplyArguments(spec.id, arguments))
            await trio.sleep_forever()

        async def constructed() -> None:
            view = await call_gcs(m.AwaitActorChange(spec.id, 0, has_calls=False))
            while view.state != ActorState.DEAD and (spec.max_restarts or view.state != ActorState.ALIVE):
                view = await call_gcs(m.AwaitActorChange(spec.id, view.version, has_calls=False))

        self.constructors_served[spec.id] = spec.class_name, dependencies, pins
        await (race(supply, constructed) if is_unsent else constructed())
        del self.constructors_served[spec.id]


def _arguments(values: Payload, dependencies: RefArguments) -> Arguments | None:
    ready = tuple((key, ref._payload) for key, ref in dependencies if ref._payload is not None)
    return Arguments(values, ready) if len(ready) == len(dependencies) else None
