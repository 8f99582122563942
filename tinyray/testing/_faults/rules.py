"""The kinds of fault that stay in force until they are released."""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from random import Random
from typing import Literal, Self

import trio

from tinyray._api import checks
from tinyray._wire.loop import Loop
from tinyray._wire.waits import Changes
from tinyray.exceptions import RaySystemError

Leg = Literal["request", "reply"]

_LONGEST_CHAOS_DELAY_SECONDS = 0.02
_REMEMBERED_FAULTS = 1000


class RuleBook:
    """The rules that are in force in one cluster, and what they have done lately."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.rules: dict[Rule, None] = {}  # the oldest that matches acts
        self.changes = Changes()  # of the rules or their hits
        self.on_change: Callable[[], None] = lambda: None  # of the rules
        self.fired: deque[tuple[float, str]] = deque(maxlen=_REMEMBERED_FAULTS)

    def note(self, text: str) -> None:
        self.fired.append((time.time(), text))

    async def release(self, rules: Iterable[Rule]) -> None:
        for rule in [rule for rule in rules if rule in self.rules]:
            del self.rules[rule]
            self.note(f"release {rule._text}")
            if rule._undo:
                rule._undo()
        self.on_change()
        self.changes.notify()


class Rule:
    """A fault that is in force. As a context manager, it is released at the end of the block."""

    def __init__(self, book: RuleBook, text: str, undo: Callable[[], object] | None = None) -> None:
        self.hits = 0
        """How many messages or calls it has acted on."""
        self._book = book
        self._text = text
        self._undo = undo

    def wait(self, hits: int = 1, timeout: float = 30) -> None:
        """Block until it has acted on that many messages or calls, or raise `TimeoutError`."""
        checks.whole("hits", hits)
        checks.number("timeout", timeout)

        async def enough() -> None:
            with trio.move_on_after(timeout):
                await self._book.changes.until(lambda: self.hits >= hits)

        if self.hits < hits:
            self._book.loop.run(enough)
        if self.hits < hits:
            raise TimeoutError(f"{self._text} had {self.hits} of {hits} hits after {timeout:g} s")

    def release(self) -> None:
        """End the fault, and deliver whatever it was keeping back."""
        with contextlib.suppress(RaySystemError):  # the cluster has ended, and the fault with it
            self._book.loop.run(self._book.release, [self])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def __repr__(self) -> str:
        return f"<Rule {self._text}, {self.hits} hits>"

    def _judge(self, name: str, leg: Leg) -> Sequence[float] | None:
        """The delay of each copy to deliver, or None to leave the message alone."""
        return None

    def _cuts(self, one_node: str, other_node: str) -> bool:
        return False

    def _hit(self, action: str, name: str, leg: Leg) -> None:
        self.hits += 1
        self._book.note(f"{action} {name} {leg}")


class MessageRule(Rule):
    def __init__(
        self, book: RuleBook, action: str, name: str, leg: Leg, times: float, delays: Sequence[float]
    ) -> None:
        super().__init__(book, f"{action} {name} {leg}")
        self._action = action
        self._message = name, leg
        self._times = times
        self._delays = delays

    def _judge(self, name: str, leg: Leg) -> Sequence[float] | None:
        if (name, leg) != self._message or self.hits >= self._times:
            return None
        self._hit(self._action, name, leg)
        return self._delays


class Chaos(Rule):
    def __init__(self, book: RuleBook, seed: int, rate: float) -> None:
        super().__init__(book, f"chaos(seed={seed})")
        self._random = Random(seed)
        self._rate = rate

    def _judge(self, name: str, leg: Leg) -> Sequence[float] | None:
        random = self._random
        if random.random() >= self._rate:
            return None
        late = random.uniform(0, _LONGEST_CHAOS_DELAY_SECONDS)
        fates = {"drop": (), "delay": (late,), "duplicate": (0, late)}
        (action,) = random.choices(list(fates), weights=(1, 2, 2))
        self._hit(action, name, leg)
        return fates[action]


class Cut(Rule):
    def __init__(
        self,
        book: RuleBook,
        text: str,
        cuts: Callable[[str, str], bool],
        undo: Callable[[], object] | None = None,
    ) -> None:
        super().__init__(book, text, undo)
        self._between = cuts

    def _cuts(self, one_node: str, other_node: str) -> bool:
        return self._between(one_node, other_node)
