"""`ray.experimental.tqdm_ray`. A bar is a count that is redrawn on standard error."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

__all__ = ["safe_print", "tqdm"]

safe_print = print

_REDRAW_SECONDS = 0.1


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
        self._drawn_at = time.monotonic()

    def __iter__(self) -> Iterator[Any]:
        for item in self._iterable:
            yield item
            self.update()
        self.close()

    def set_description(self, desc: str) -> None:
        self._desc = desc

    def update(self, n: int = 1) -> None:
        self.n += n
        if time.monotonic() - self._drawn_at >= _REDRAW_SECONDS:
            self.refresh()

    def refresh(self) -> None:
        if self._is_open:
            self._drawn_at = time.monotonic()
            sys.stderr.write(f"\r{self._desc or 'progress'}: {self.n}/{self.total or '?'}")

    def close(self) -> None:
        if self._is_open:
            self.refresh()
            self._is_open = False
            sys.stderr.write("\n")
