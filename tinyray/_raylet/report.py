"""A raylet's tables as rows. It is imported when somebody first asks."""

from __future__ import annotations

from collections.abc import Callable

import trio

from tinyray._model.describing import describe_demand, describe_events
from tinyray._model.ids import OBJECT_ID_BYTES
from tinyray._model.members import NodeInfo
from tinyray._model.resources import to_quantities
from tinyray._objects.allocator import whole_pages
from tinyray._objects.store import Block, Store
from tinyray._process import usage
from tinyray._raylet.launcher import ForkedProcess
from tinyray._raylet.lease import Lease
from tinyray._raylet.pool import WorkerPool
from tinyray._raylet.scheduler import Scheduler
from tinyray._raylet.workers import ExitOrder, Worker
from tinyray._wire import messages as m


def report(request: m.Inspect, node: NodeInfo, pool: WorkerPool, scheduler: Scheduler, store: Store) -> m.Row:
    workers = pool.workers.values()
    load = scheduler.load()
    trees = usage.process_trees(filter(None, map(_early_pid, workers))) if "workers" in request.topics else {}
    spilled = sum(whole_pages(b.size) for b in _readers(store) if b.offset > store.allocator.capacity)
    readers: dict[str, Callable[[], object]] = {
        "objects": lambda: _blocks(store),
        "events": lambda: describe_events(request.limit, pool.workers, pool.deaths),
        "logs": pool.logs.rows,
        "internals": lambda: _internals(scheduler),
    }
    return {
        "peers": [worker.peer for worker in workers if worker.peer],
        "workers": [
            _worker(node, worker, scheduler.table.by_worker.get(worker))
            | _usage(trees.get(_early_pid(worker) or 0))
            for worker in workers
        ],
        "node": {
            "resources_available": to_quantities(load.available),
            "waiting": [
                {"resources": to_quantities(shape), "count": count}
                for shape, count in load.waiting_by_shape().items()
            ],
            "store": {
                "capacity_bytes": store.allocator.capacity,
                "used_bytes": store.allocator.used - spilled,
                "spilled_bytes": spilled,
                "objects": len(store.blocks),
            },
        },
        **{topic: readers[topic]() for topic in request.topics if topic in readers},
    }


async def force_stacks(worker: Worker | None) -> str:
    return await worker.process.force_stacks() if worker and isinstance(worker.process, ForkedProcess) else ""


def _early_pid(worker: Worker) -> int | None:
    return worker.process.pid if isinstance(worker.process, ForkedProcess) else None


def _worker(node: NodeInfo, worker: Worker, lease: Lease | None) -> m.Row:
    request, allocation = (lease.request, lease.allocation) if lease else (None, None)
    held = to_quantities(allocation.shape) if allocation else {}
    if allocation and allocation.cpu_is_lent:
        del held["CPU"]
    return {
        "worker_id": worker.id,
        "pid": worker.peer.pid if worker.peer else _early_pid(worker),
        "state": worker.state.value,
        "is_alive": True,
        "worker_type": "WORKER",
        "node_id": node.ref.id,
        "ip": node.ip,
        "job_id": worker.job.origin,
        "actor_id": request.actor[0] if request and request.actor else None,
        "leased_to_pid": request.holder.pid if request and request.holder else None,
        "placement_group_id": request.demand.group.id if request and request.demand.group else None,
        "resources": held,
        "is_running_task": worker.process.claims.read().running,
        "exit": _exit(worker.order) if worker.order else None,
    }


def _usage(pids: list[int] | None) -> m.Row:
    return {
        "memory_bytes": usage.memory_bytes(pids) if pids else None,
        "cpu_seconds": usage.cpu_seconds(pids) if pids else None,
    }


def _exit(order: ExitOrder) -> m.Row:
    now = trio.current_time()
    return {
        "cause": order.cause,
        "step": "sigkill" if now >= order.deadline else "exit_request" if order.asked else "none",
        "seconds_ago": round(now - order.given_at, 3),
        "seconds_left": round(max(0.0, order.deadline - now), 3),
    }


def _readers(store: Store) -> dict[Block, dict[str, None]]:
    """Of every block, also of one that is freed but that a process still reads."""
    readers: dict[Block, dict[str, None]] = {block: {} for block in store.blocks.values()}
    for client_id, pins in store.pins.items():
        for block in pins.values():
            readers.setdefault(block, {})[client_id] = None
    return readers


def _blocks(store: Store) -> list[m.Row]:
    return [
        {
            "object_id": block.stored.key[:OBJECT_ID_BYTES].hex(),
            "object_size": sum(block.stored.sizes),
            "owner_id": block.stored.owner.id,
            "owner_pid": block.stored.owner.pid,
            "readers": list(clients),
        }
        for block, clients in _readers(store).items()
    ]


def _internals(scheduler: Scheduler) -> m.Row:
    table = scheduler.table
    return {
        "takes_work": scheduler.is_open,
        "idle_workers": [worker.id for worker in table.idle],
        "leases": [_lease(lease) for lease in (*table.active.values(), *table.waiting.values())],
        "bundles": [
            {"placement_group_id": group_id, "index": index, "available": to_quantities(ledger.available)}
            for group_id, ledgers in table.bundles.items()
            for index, ledger in ledgers.items()
        ],
    }


def _lease(lease: Lease) -> m.Row:
    request = lease.request
    return {
        "lease_id": request.lease_id,
        "state": lease.state.value,
        "job_id": lease.job.origin,
        "holder_pid": request.holder and request.holder.pid,
        "actor_id": request.actor and request.actor[0],
        "worker_id": lease.worker and lease.worker.id,
        "backlog": lease.backlog,
        **describe_demand(request.demand),
    }
