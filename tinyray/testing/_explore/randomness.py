"""Seeds the global generators of `random` and numpy for a run."""

from __future__ import annotations

import contextlib
import importlib
import random
import sys
from collections.abc import Iterator
from typing import Any


class Randomness:
    """The simulated processes share those generators, except for each process that seeds one itself."""

    def __init__(self, seed: int) -> None:
        self.entropy = random.Random(f"entropy {seed}")  # in place of the kernel's
        self._seed = seed
        self._numpy: Any = importlib.import_module("numpy.random") if "numpy" in sys.modules else None
        self._states: dict[object, tuple[Any, Any]] = {}  # by process, and the shared ones under None
        self._user: object = None

    @contextlib.contextmanager
    def seeded(self) -> Iterator[None]:
        earlier = self._save()
        random.seed(self._seed)
        if self._numpy:
            self._numpy.seed(self._seed)
        try:
            yield
        finally:
            self._restore(earlier)

    def separate(self, process: object) -> None:
        """`process` is about to seed a generator. It leaves the shared states, with new ones of its own."""
        if process not in self._states:
            self._states[None] = self._states[process] = self._save()
            self._user = process
            random.Random.seed(random._inst, self.entropy.getrandbits(32))
            if self._numpy:
                self._numpy.mtrand._rand.seed(self.entropy.getrandbits(32))

    def switch_to(self, process: object) -> None:
        user = process if process in self._states else None
        if user is not self._user:
            self._states[self._user], self._user = self._save(), user
            self._restore(self._states[user])

    def _save(self) -> tuple[Any, Any]:
        return random.getstate(), self._numpy and self._numpy.get_state(legacy=False)

    def _restore(self, states: tuple[Any, Any]) -> None:
        random.setstate(states[0])
        if self._numpy:
            self._numpy.set_state(states[1])
