"""What remote functions and actor methods share: the step from `.remote()` to a submitted task."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tinyray._api.generators import ObjectRefGenerator
from tinyray._api.signatures import Signature
from tinyray._core_worker import current
from tinyray._core_worker.ref import Ref
from tinyray._core_worker.streams import Stream
from tinyray._objects.serialization import dump_code

if TYPE_CHECKING:
    from tinyray._core_worker.blocking import BlockingClient
    from tinyray._core_worker.tasks import Lane, Plan

_NOTHING: tuple[bytes, tuple[()], None] = (b"", (), None)


class Route:
    """Everything about a call but its arguments, worked out once for one session."""

    def __init__(
        self, client: BlockingClient, signature: Signature, plan: Plan, lane: Lane, pinned: Ref | None = None
    ) -> None:
        self.client = client
        self._signature = signature
        self._plan = plan
        self._lane = lane
        self._pinned = pinned  # by every pending call

    def submit(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        client, spec = self.client, self._plan.spec
        if kwargs or len(args) not in self._signature.accepted:
            self._signature.check(args, kwargs)
        payload, dependencies, pins = (
            client.values.arguments(spec.name, args, kwargs) if args or kwargs else _NOTHING
        )
        with client.guard:
            if client.ended:
                client.check_running()
            refs = client.tasks.submit(self._plan, self._lane, payload, dependencies, (pins, self._pinned))
            if spec.yields == "streaming":
                return ObjectRefGenerator(Stream(client, refs[0]), refs[0])
        if spec.num_returns == 1:
            return refs[0]
        return refs[:] if spec.num_returns else None


def pickle_code(code: object, name: str) -> bytes:
    try:
        return (current.share_code or dump_code)(code)
    except Exception as error:
        raise TypeError(
            f"Could not serialize {name}: {type(error).__name__}: {error}. "
            "Look at the globals and the enclosing variables that it uses."
        ) from error
