"""Creating, calling and killing actors.

A handle wraps a hidden ref whose id is the actor's. Pending calls pin it, and when its owner frees it
the actor is told to exit.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import trio

from tinyray._core_worker.actor_line import ActorLine, CountedLine
from tinyray._core_worker.families import Family
from tinyray._core_worker.ref import ObjectRef, Ref
from tinyray._model.death import Cause
from tinyray._model.ids import new_id
from tinyray._model.members import NOBODY
from tinyray._model.payloads import Payload
from tinyray._model.recent import Recent
from tinyray._model.specs import ActorSpec, ActorState, Arguments
from tinyray._wire import messages as m
from tinyray._wire.waits import race

if TYPE_CHECKING:
    from tinyray._core_worker.client import Client

_ADOPTION_PATIENCE_SECONDS = 0.1


class Actors:
    def __init__(self, client: Client) -> None:
        self.lines: dict[bytes, ActorLine] = {}
        self.constructors_served: dict[str, tuple[str, Sequence[tuple[int | str, Ref]], Ref | None]] = {}
        self._client = client
        self._doomed: Recent[str, None] = Recent(100)

    def line(self, handle: Ref, class_name: str, in_order: bool, is_counted: bool = False) -> ActorLine:
        """The caller holds the guard."""
        line = self.lines.get(handle._id)
        if line is None:
            self._client.ownership.track(handle)
            kind = CountedLine if is_counted else ActorLine
            line = self.lines[handle._id] = kind(self._client, handle._id, class_name, in_order=in_order)
        return line

    async def create(
        self,
        spec: ActorSpec,
        values: Payload,
        dependencies: Sequence[tuple[int | str, Ref]],
        pins: Ref | None,
        family: Family | None,
    ) -> Ref:
        client = self._client
        handle: Ref = ObjectRef(client, bytes.fromhex(spec.id), NOBODY if spec.detached else client.peer)
        with client.guard:
            tracker = client.ownership.track(handle)
            if not spec.detached:
                tracker.on_drop = lambda: client.loop.spawn(self._release, spec.id, family)
                if family:
                    family.actors[spec.id] = None
        arguments = _arguments(values, dependencies)
        try:
            await client.ask(m.RegisterActor(spec, arguments))
        except BaseException:
            client.loop.spawn(self.kill, spec.id, "killed", 0)  # it may have been registered all the same
            raise
        if pins or dependencies:
            client.loop.spawn(self._keep_arguments, spec, arguments is None, values, dependencies, pins)
        return handle

    async def adopt(self, spec: ActorSpec) -> Ref:
        """The hidden ref of an actor that was found by name. Nobody pins it for us, so tell its owner now."""
        client = self._client
        name = (bytes.fromhex(spec.id), NOBODY if spec.detached else spec.owner)
        with client.guard:
            handle = client.ownership.adopt(name)
        with trio.move_on_after(_ADOPTION_PATIENCE_SECONDS):  # an owner that is busy hears of it later
            await client.borrowing.record([name])
        return handle

    async def kill(self, actor_id: str, cause: Cause, grace_seconds: float, final: bool = True) -> int:
        """Return the first incarnation that is spared."""
        client = self._client
        order = m.DestroyActor(new_id(client.random), actor_id, cause, grace_seconds, final, client.peer.pid)
        spared = await client.directory.call_gcs(order)
        if final:
            self._doomed[actor_id] = None
        with client.guard:
            if line := self.lines.get(bytes.fromhex(actor_id)):
                line.avoid_incarnations_before(spared)
        return spared

    async def kill_and_wait(self, actor_id: str, cause: Cause, grace_seconds: float) -> None:
        spared = await self.kill(actor_id, cause, grace_seconds)
        await self._client.directory.call_gcs(m.AwaitActorExit(actor_id, spared))

    async def _release(self, actor_id: str, family: Family | None) -> None:
        if actor_id not in self._doomed:
            await self.kill(actor_id, "out_of_scope", self._client.settings.kill_timeout)
        if family:
            await self._client.directory.call_gcs(m.AwaitActorExit(actor_id, sys.maxsize))
            with self._client.guard:
                family.actor_ended(actor_id)

    async def _keep_arguments(
        self,
        spec: ActorSpec,
        are_due: bool,
        values: Payload,
        dependencies: Sequence[tuple[int | str, Ref]],
        pins: Ref | None,
    ) -> None:
        """Hold the constructor's refs for as long as it may still have to run."""
        directory = self._client.directory

        async def supply() -> None:
            for _, ref in dependencies:
                await self._client.results.any_ready([ref])
            if arguments := _arguments(values, dependencies):
                await directory.call_gcs(m.SupplyArguments(spec.id, arguments))
            await trio.sleep_forever()

        async def constructed() -> None:
            view = await directory.call_gcs(m.AwaitActorChange(spec.id, 0))
            while view.state != ActorState.DEAD and (spec.max_restarts or view.state != ActorState.ALIVE):
                view = await directory.call_gcs(m.AwaitActorChange(spec.id, view.version))

        self.constructors_served[spec.id] = spec.class_name, dependencies, pins
        await (race(supply, constructed) if are_due else constructed())
        del self.constructors_served[spec.id]


def _arguments(values: Payload, dependencies: Sequence[tuple[int | str, Ref]]) -> Arguments | None:
    ready = tuple((key, ref._payload) for key, ref in dependencies if ref._payload is not None)
    return Arguments(values, ready) if len(ready) == len(dependencies) else None
