"""`Pool`, with the quirks of Ray's."""

from __future__ import annotations

import os
from multiprocessing import JoinableQueue

from tinyray._compat.alias import top
from tinyray.util import multiprocessing

__all__ = ["JoinableQueue", "Pool", "PoolTaskError"]


class PoolTaskError(Exception):
    def __init__(self, underlying: BaseException) -> None:
        self.underlying = underlying


class Pool(multiprocessing.Pool):
    _init = staticmethod(top.init)

    @staticmethod
    def _failed_item(error: BaseException) -> PoolTaskError:
        """`imap` yields its errors."""
        return PoolTaskError(error)

    @staticmethod
    def _starts_cluster(address: str | None) -> bool:
        address = address or os.environ.get("RAY_ADDRESS") or os.environ.get(top.LATEST_CLUSTER)
        return multiprocessing.Pool._starts_cluster(address)
