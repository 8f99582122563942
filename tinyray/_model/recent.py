"""A bounded memory of what has ended, which makes late and repeated messages harmless."""

from collections import OrderedDict
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")

_NEVER_STALE = 1000


class Recent(OrderedDict[K, V]):
    """A mapping that forgets its oldest key when it grows past `limit`."""

    def __init__(self, limit: int = 10_000) -> None:
        super().__init__()
        self.limit = limit
        self._fresh = 0

    def __setitem__(self, key: K, value: V) -> None:
        super().__setitem__(key, value)
        self._fresh += 1
        if len(self) > self.limit:
            self.popitem(last=False)

    def forget_stale(self) -> None:
        """Forget what was already here at the previous call, apart from the newest thousand."""
        for _ in range(len(self) - max(self._fresh, _NEVER_STALE)):
            self.popitem(last=False)
        self._fresh = 0
