"""`cluster.faults`: checks what a test asks for, and puts the rules in force."""

from __future__ import annotations

import math
import secrets
import signal
from collections.abc import Callable
from typing import Any

from tinyray._api import checks
from tinyray._api.handles import ActorHandle
from tinyray._model.record import RECORD_TYPES
from tinyray._raylet.raylet import Raylet
from tinyray._raylet.workers import Worker
from tinyray._wire import messages as m
from tinyray.testing._faults.call_names import Named, name_of_call
from tinyray.testing._faults.calls import CallRule
from tinyray.testing._faults.cluster import RelayedCluster
from tinyray.testing._faults.rules import Chaos, Cut, Leg, MessageRule, Rule
from tinyray.testing._node import Node

Target = Node | ActorHandle[Any] | int

_RENAMED = {"Bequeath": "ArchiveTasks", "WriteOffLoans": "UnpinReplies"}  # their former names
_DUPLICATE_SECONDS = 0.01  # a copy that comes while the original is being handled is simply ignored


class Faults:
    """Loses, delays and repeats a cluster's control messages, and breaks its nodes and workers.

    A rule on messages takes a message's name, the `leg` that it acts on ("request" or "reply"), and how
    many `times` it acts: by default, until it is released.

    `hold`, `delay`, `crash_before` and `crash_after` also act on the application's own calls. Name those as
    `"Ledger.write"` or `"checkout"`, or pass the remote function, or one actor's method: `ledger.write`.
    """

    def __init__(self, cluster: RelayedCluster) -> None:
        self._cluster = cluster
        self._loop = cluster.loop
        self._book = cluster.book

    def drop(self, name: str, leg: Leg = "request", *, times: int | None = None) -> Rule:
        """Lose the message. Its sender repeats it, and each repeat counts as a hit."""
        return self._on_message("drop", name, leg, times, ())

    def delay(self, name: Named, leg: Leg = "request", *, seconds: float, times: int | None = None) -> Rule:
        """Deliver the message, the call or its result late. Others overtake it."""
        seconds = checks.number("seconds", seconds)
        if _message(name):
            return self._on_message("delay", name, leg, times, (seconds,))
        return self._on_call("delay", name, leg, times, seconds)

    def duplicate(self, name: str, leg: Leg = "request", *, times: int | None = None) -> Rule:
        """Deliver the message, and again a moment later."""
        return self._on_message("duplicate", name, leg, times, (0, _DUPLICATE_SECONDS))

    def hold(self, name: Named, leg: Leg = "request", *, times: int | None = None) -> Rule:
        """Keep the message, the call or its result back until the rule is released. Others overtake it."""
        if _message(name):
            return self._on_message("hold", name, leg, times, (math.inf,))
        return self._on_call("hold", name, leg, times, math.inf)

    def crash_before(self, call: Named, *, times: int | None = 1) -> Rule:
        """SIGKILL the worker that is about to start this call."""
        return self._on_call("crash before", call, "request", times, None)

    def crash_after(self, call: Named, *, times: int | None = 1) -> Rule:
        """SIGKILL the worker that has run this call, before it sends the result."""
        return self._on_call("crash after", call, "reply", times, None)

    def chaos(self, seed: int | None = None, *, rate: float = 0.2) -> Rule:
        """Drop, delay or duplicate that share of all control messages, at random. It prints its seed."""
        if seed is not None and not isinstance(seed, int):
            raise TypeError(f"seed must be an int, not {seed!r}")
        if checks.number("rate", rate) > 1:
            raise ValueError(f"rate must be from 0 to 1, not {rate!r}")
        rule = Chaos(self._book, secrets.randbits(32) if seed is None else seed, rate)
        print(f"tinyray: {rule._text}")
        return self._enforce(lambda: rule)

    def partition(self, node: Node) -> Rule:
        """Cut a node off from all others. The GCS and the drivers are on the head node."""

        def make() -> Rule:
            node_id = self._raylet(node).node.ref.id
            return Cut(self._book, f"partition node {node_id}", lambda a, b: (a == node_id) != (b == node_id))

        return self._enforce(make)

    def freeze(self, target: Target) -> Rule:
        """Stop a worker, given as an actor's handle or a pid, or a whole node, until the rule is released."""

        def make() -> Rule:
            raylet, workers, text = self._find(target)
            node_id = raylet.node.ref.id if isinstance(target, Node) else None
            self._cluster.signal(workers, signal.SIGSTOP)
            return Cut(
                self._book,
                f"freeze {text}",
                lambda *ends: node_id in ends,
                lambda: self._cluster.signal(workers, signal.SIGCONT),
            )

        return self._enforce(make)

    def crash(self, target: Target) -> None:
        """SIGKILL a worker, given as an actor's handle or a pid, or end a whole node without a word.

        It returns when the processes are gone. The cluster misses a node only after `node_timeout`.
        """

        async def crash() -> None:
            raylet, workers, text = self._find(target)
            self._book.note(f"crash {text}")
            if isinstance(target, Node):
                pids = [worker.peer.pid for worker in workers if worker.peer]
                await self._cluster.raylets[target.node_id].close()
                for pid in pids:
                    await self._cluster.launcher(self._loop).await_exit(pid)
            else:
                self._cluster.signal(workers, signal.SIGKILL)
                await raylet.pool.death(workers[0].id)

        self._loop.run(crash)

    def heal(self) -> None:
        """Release every rule."""
        self._loop.run(self._book.release, self._book.rules)

    def _on_message(
        self, action: str, name: Named, leg: Leg, times: int | None, delays: tuple[float, ...]
    ) -> Rule:
        if (message := _message(name)) is None:
            raise ValueError(
                f"{action}() is for control messages. A call is never lost or repeated unless its worker "
                f"crashes: see crash_before() and crash_after(). "
                + checks.unknown("a control message", str(name), _messages())
            )
        limit = _checked_limit(leg, times)
        return self._enforce(lambda: MessageRule(self._book, action, message, leg, limit, delays))

    def _on_call(self, action: str, call: Named, leg: Leg, times: int | None, seconds: float | None) -> Rule:
        limit = _checked_limit(leg, times)
        name, actor_id = name_of_call(call, () if seconds is None else _messages())
        return self._enforce(lambda: CallRule(self._book, action, name, actor_id, leg, limit, seconds))

    def _enforce(self, make: Callable[[], Rule]) -> Rule:
        async def enforce() -> Rule:
            rule = make()
            self._book.rules[rule] = None
            self._book.on_change()
            if not isinstance(rule, MessageRule | CallRule):
                self._book.note(rule._text)
            return rule

        return self._loop.run(enforce)

    def _raylet(self, node: Node) -> Raylet:
        if not isinstance(node, Node):
            raise TypeError(f"expected a node that add_node() returned, not {node!r}")
        part = self._cluster.raylets.get(node.node_id)
        if part is None or part.ended.is_set():
            raise ValueError(f"{node!r} is not a running node of this cluster")
        return part.value

    def _find(self, target: Target) -> tuple[Raylet, list[Worker], str]:
        if isinstance(target, Node):
            raylet = self._raylet(target)
            return raylet, list(raylet.pool.workers.values()), f"node {target.node_id}"
        if isinstance(target, ActorHandle):
            actor = self._cluster.gcs.actors.living.get(target._actor_ref.hex())
            pid = actor.worker.pid if actor and actor.worker else None
        elif isinstance(target, int):
            pid = target
        else:
            raise TypeError(f"expected a node, an actor's handle or a worker's pid, not {target!r}")
        for raylet, worker in self._cluster.workers():
            if worker.peer and worker.peer.pid == pid:
                return raylet, [worker], f"worker {worker.id} (pid {pid})"
        raise ValueError(f"no worker of this cluster is running for {target!r}")


def _messages() -> list[str]:
    return [name for name, kind in RECORD_TYPES.items() if m.Request in kind.__mro__[1:] and hasattr(m, name)]


def _message(name: Named) -> str | None:
    name = _RENAMED.get(name, name) if isinstance(name, str) else ""
    return name if name in _messages() else None


def _checked_limit(leg: Leg, times: int | None) -> float:
    if leg not in ("request", "reply"):
        raise ValueError(f'leg must be "request" or "reply", not {leg!r}')
    return math.inf if times is None else checks.whole("times", times, 1)
