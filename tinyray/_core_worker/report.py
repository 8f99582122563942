"""What a driver or a worker says about itself. It is imported when somebody first asks."""

from __future__ import annotations

import gc
import os
import sys
import threading
import traceback
from collections import Counter
from typing import Any, cast

from tinyray._boundary import commit
from tinyray._core_worker.parts import Parts
from tinyray._core_worker.ref import ObjectRef, Ref
from tinyray._core_worker.task_report import report_tasks
from tinyray._model.ids import OBJECT_ID_BYTES
from tinyray._model.payloads import Failure, size_of
from tinyray._wire import messages as m


def report(core: Parts, request: m.Inspect) -> dict[str, Any]:
    with commit:
        core.finalizers.run_due()
        core.network.catch_up()
    readers = {
        "workers": lambda: _at_stake(core),
        "tasks": lambda: report_tasks(core.me, core.tasks, request.limit, request.prefix),
        "objects": lambda: _objects(core, request.limit),
        "stacks": _stacks,
    }
    return {topic: readers[topic]() for topic in request.topics if topic in readers}


def _at_stake(core: Parts) -> m.Row:
    """What would be lost if this process ended."""
    with commit:
        references = core.references
        lent = {id_ for holder in references.borrowers.values() for id_ in holder.refs}
        return {
            "in_flight_tasks": len(core.tasks.pending),
            "in_flight_by_name": dict(Counter(task.plan.spec.name for task in core.tasks.pending.values())),
            "owned_actors": len(core.actors.owned),
            "shared_objects": len(lent | {ref._id for ref in references.pinned_for_good}),
        }


def _objects(core: Parts, limit: int) -> m.Row:
    """A ref that never left this process is in no table, but the collector can find it."""
    refs = [r for r in gc.get_referrers(ObjectRef) if type(r) is ObjectRef and _belongs_to(r, core)]
    refs.sort(key=lambda ref: -size_of(ref._payload))
    with commit:
        reasons: dict[Ref, list[tuple[str, str]]] = {ref: [] for ref in refs[:limit]}

        def note(ref: Ref | None, kind: str, what: str) -> None:
            if ref in reasons and len(reasons[ref]) < 100:
                reasons[ref].append((kind, what))

        for task in core.tasks.pending.values():
            for ref in (*task.pins, *(ref for _, ref in task.dependencies)):
                note(ref, "USED_BY_PENDING_TASK", f"{task.plan.spec.name} {task.id.hex()}")
        missing = {}
        for actor_id, (class_name, dependencies, pins) in core.actors.constructors_served.items():
            missing[actor_id] = [(key, ref.hex()) for key, ref in dependencies if ref._payload is None]
            for ref in (pins, *(ref for _, ref in dependencies)):
                note(ref, "USED_BY_PENDING_TASK", f"{class_name}.__init__")
        for outer in refs:
            for ref in outer._nested:
                note(ref, "CAPTURED_IN_OBJECT", outer.hex())
        for ref in core.references.pinned_for_good:
            note(ref, "PICKLED", "")
        for holder_id, holder in core.references.borrowers.items():
            for ref in (*holder.refs.values(), *(ref for _, lent in holder.replies.values() for ref in lent)):
                note(ref, "BORROWED", holder_id)
        rows = [_object_row(ref, why) for ref, why in reasons.items()]
    return {"rows": rows, "omitted": len(refs[limit:]), "missing_for_constructors": missing}


def _belongs_to(ref: Ref, core: Parts) -> bool:
    """Not if another thread is still constructing it."""
    return hasattr(ref, "_tracker") and ref._worker is cast(object, core)


def _object_row(ref: Ref, reasons: list[tuple[str, str]]) -> m.Row:
    payload, is_handle = ref._payload, len(ref._id) != OBJECT_ID_BYTES
    status = "FAILED" if isinstance(payload, Failure) else "PENDING" if payload is None else "FINISHED"
    return {
        "object_id": ref.hex(),
        "object_size": size_of(payload),
        "task_status": "NIL" if is_handle else status,
        "is_handle": is_handle,
        "owner_id": ref._owner.id,
        "owner_pid": ref._owner.pid,
        "reasons": reasons,
    }


def _stacks() -> str:
    """Of the threads that run the user's code, which in local mode include the workers."""
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    parts = []
    for ident, frame in reversed(sys._current_frames().items()):
        name = names.get(ident, str(ident))
        if ident != threading.get_ident() and (name == "tinyray-worker" or not name.startswith("tinyray")):
            lines = traceback.format_list(_from_users_code(traceback.extract_stack(frame)))
            parts.append(f"Thread {name} (most recent call last):\n{''.join(lines)}")
    return "".join(parts)


def _from_users_code(frames: list[traceback.FrameSummary]) -> list[traceback.FrameSummary]:
    """Leave out how a worker got as far as the user's code."""
    package = os.path.dirname(os.path.dirname(__file__)) + os.sep
    entries = [i for i, frame in enumerate(frames) if frame.filename.startswith(package + "_worker")]
    return frames[entries[-1] :] if entries else frames
