"""`ray.experimental.tqdm_ray`. A worker's output is lines, so a bar prints only its last state."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from typing import Any

__all__ = ["safe_print", "tqdm"]

safe_print = print


class tqdm:
    def __init__(
        self,
        iterable: Iterable[Any] = (),
        desc: str | None = None,
        total: int | None = None,
        **layout: object,
    ) -> None:
        self._iterable, self._desc, self.total, self.n = iterable, desc, total, 0
        self._is_open = True

    def __iter__(self) -> Iterator[Any]:
        for item in self._iterable:
            yield item
            self.update()
        self.close()

    def set_description(self, desc: str) -> None:
        self._desc = desc

    def update(self, n: int = 1) -> None:
        self.n += n

    def refresh(self) -> None:
        pass

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            print(f"{self._desc or 'progress'}: {self.n}/{self.total or '?'}", file=sys.stderr)
