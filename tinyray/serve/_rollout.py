"""In the controller: the deployments of one version, which start, serve and retire together."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable

from tinyray.serve._replica_set import ReplicaSet
from tinyray.serve._state import Version
from tinyray.serve._table import Key, Route, Table
from tinyray.serve._waiting import Changes


class Rollout:
    def __init__(
        self,
        version_id: str,
        version: Version,
        changes: Changes,
        await_proxies: Callable[[], Awaitable[None]],
    ) -> None:
        self.id = version_id
        self.version = version
        self.sets = {
            part.options.name: ReplicaSet(
                version_id,
                version,
                part,
                functools.partial(self._is_retired, part.depth),
                changes,
                await_proxies,
            )
            for part in version.parts
        }
        self.ingress = self.sets[version.parts[0].options.name]

    def follow(self, version: Version) -> None:
        self.version = version
        for part in version.parts:
            self.sets[part.options.name].follow(part)

    def _is_retired(self, depth: int) -> bool:
        """A deployment outlasts those that call it, which may still be finishing requests."""
        return self.version.stage == "retiring" and all(
            replica.is_absent
            for each in self.sets.values()
            if each.part.depth < depth
            for replica in each.replicas
        )

    def is_ready(self) -> bool:
        return all(each.is_ready() for each in self.sets.values())

    def is_gone(self) -> bool:
        return all(each.is_gone() for each in self.sets.values())

    def start_error(self) -> Exception | None:
        """Callees first, since a caller may have failed only for want of them."""
        return next(filter(None, (each.start_error() for each in reversed(self.sets.values()))), None)

    def make_room_for(self, successor: Rollout) -> None:
        """Where both versions do not fit, each new replica that is ready takes the place of an old one."""
        for name, new in successor.sets.items():
            if (old := self._counterpart_of(name, successor)) and new.lacks_room():
                old.given_up = max(old.given_up, min(len(new.ready()), old.part.target))

    def take_room_back(self) -> None:
        for each in self.sets.values():
            each.given_up = 0

    def routes(self, successor: Rollout | None) -> Table:
        """`successor` is the version that is starting, if this one serves."""
        version, table = self.version, {}
        for name, each in self.sets.items():
            options, members = each.part.options, each.ready()
            if successor and each.given_up and (counterpart := successor._counterpart_of(name, self)):
                members += counterpart.ready()
            scaling = options.autoscaling_config
            starts_empty = version.stage == "starting" or (scaling and not scaling.min_replicas)
            route = table[Key(version.app, name, self.id)] = Route(
                each.part.id,
                version.route_prefix,
                options.max_ongoing_requests,
                options.max_queued_requests,
                each.part.target,
                2 * options.start_timeout_s if starts_empty else 0,
                scaling is not None,
                f"the replicas of {name} fail to start" if each.keeps_failing() else "",
                tuple(members),
            )
            if each is self.ingress:
                table[Key(version.app, "", self.id)] = route
        if version.stage == "serving":
            table |= {key._replace(version_id=""): route for key, route in table.items()}
        return table

    def _counterpart_of(self, name: str, other: Rollout) -> ReplicaSet | None:
        """This version's counterpart of the other's deployment."""
        return self.ingress if other.sets[name] is other.ingress else self.sets.get(name)
