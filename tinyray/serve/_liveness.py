"""Tells a replica that is silent because it is busy from one that is stopped, dead or cut off."""

from __future__ import annotations

import asyncio

import tinyray
from tinyray.exceptions import RayError
from tinyray.serve._waiting import within
from tinyray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

_ANSWER_SECONDS = 3


async def is_running(node_id: str, pid: int) -> bool:
    """Whether its node answers, and says that the process runs."""
    if node_id == tinyray.get_runtime_context().get_node_id():
        return _runs_here(pid)
    try:
        return await within(_ANSWER_SECONDS, "no answer", asyncio.to_thread(_ask, node_id, pid))
    except (TimeoutError, RayError):
        return False


def _ask(node_id: str, pid: int) -> bool:
    there = NodeAffinitySchedulingStrategy(node_id, soft=False)
    answer = tinyray.remote(num_cpus=0, max_retries=0, scheduling_strategy=there)(_runs_here).remote(pid)
    try:
        return bool(tinyray.get(answer, timeout=_ANSWER_SECONDS))
    finally:
        tinyray.cancel(answer)


def _runs_here(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
