"""Finds the logs of a worker, an actor, a task or a job, and reads them from their nodes."""

from __future__ import annotations

import codecs
import re
from collections.abc import AsyncGenerator
from random import Random
from typing import NamedTuple

import trio

from tinyray._observe import views
from tinyray._observe.listing import partial_answer
from tinyray._observe.lookup import TASK_ID_DIGITS, ambiguous, bare_name, not_found
from tinyray._observe.survey import Survey, take_survey
from tinyray._wire import messages as m
from tinyray._wire.loop import Loop
from tinyray._wire.rpc import Caller, transport_towards
from tinyray._wire.transport import ChannelClosed, NobodyListens, Rejected

_FOLLOW_PAUSE_SECONDS = 0.25
_TOPICS = {
    "worker": ("logs",),
    "actor": ("logs", "actors"),
    "job": ("logs", "jobs", "actors"),
    "task": ("logs", "tasks"),
}


class Subject(NamedTuple):
    kind: str
    id: str


class Text(NamedTuple):
    text: str
    is_remark: bool = False  # a note from tinyray, which is no part of the log


def kept_logs(survey: Survey, subject: Subject) -> list[m.Row]:
    """The oldest first. Those of a task are the whole logs of the workers that ran it."""
    rows = [row | {"node_id": node} for node, report in survey.raylets.items() for row in report["logs"]]
    if subject.kind == "task":
        workers = {task["worker_id"] for task in views.tasks(survey) if task["task_id"] == subject.id}
        return [row for row in rows if row["worker_id"] in workers]
    return sorted((r for r in rows if r[f"{subject.kind}_id"] == subject.id), key=lambda r: r["incarnation"])


class LogReader:
    def __init__(self, loop: Loop, address: str, seconds: float) -> None:
        self._caller = Caller(loop, transport_towards(loop, address), Random())
        self._address = address
        self._seconds = seconds
        self._offsets: dict[str, int] = {}
        self._decoders: dict[str, codecs.IncrementalDecoder] = {}
        self._remarks: set[str] = set()

    async def find(self, name: str) -> Subject:
        """`name` is an id or the start of one, a ref's or a handle's repr, a pid or an actor's name."""
        name = name.strip()
        text = bare_name(name).lower()[:TASK_ID_DIGITS]
        found = await take_survey(self._address, ("logs", "actors", "jobs"), self._seconds)
        matches = _matches(found, name, text)
        if not matches and re.fullmatch("[0-9a-f]+", text):
            found = await take_survey(self._address, ("tasks",), self._seconds, prefix=text)
            ids = {task["task_id"] for task in views.tasks(found)}
            matches = {Subject("task", id_) for id_ in ids if id_.startswith(text)}
        if len(matches) > 1:
            raise ambiguous(name, sorted(matches))
        if not matches:
            raise not_found(f"no worker, actor, task or job is known as {name!r}.", found.unanswered)
        return matches.pop()

    async def read(self, subject: Subject, *, follow: bool) -> AsyncGenerator[Text]:
        """With `follow`, until the subject has ended."""
        while True:
            prefix = subject.id if subject.kind == "task" else ""
            found = await take_survey(self._address, _TOPICS[subject.kind], self._seconds, prefix=prefix)
            for remark in _remarks_on_missing_logs(found, subject):
                if remark not in self._remarks:
                    self._remarks.add(remark)
                    yield Text(remark, is_remark=True)
            is_last = not follow
            if follow and not _is_alive(found, subject):
                follow = False  # one more round, for what came in the same moment
            for log in kept_logs(found, subject):
                while (offset := self._offsets.get(id_ := log["worker_id"], 0)) < log["bytes"]:
                    chunk = await self._read(found, log, offset)
                    if chunk.offset > offset:
                        yield Text(
                            f"{chunk.offset - offset:,} bytes of pid {log['pid']} are no longer kept", True
                        )
                    self._offsets[id_] = chunk.offset + len(chunk.data) if chunk.data else log["bytes"]
                    decoder = self._decoders.setdefault(id_, codecs.getincrementaldecoder("utf-8")("replace"))
                    yield Text(decoder.decode(chunk.data))
            if is_last:
                break
            await trio.sleep(_FOLLOW_PAUSE_SECONDS)
        if not self._offsets and not self._remarks:
            yield Text(f"no output of {subject.kind} {subject.id} is kept", is_remark=True)

    async def tail(self, survey: Survey, log: m.Row, size: int) -> str:
        """About the last `size` bytes, from the start of a line."""
        start = offset = max(0, log["bytes"] - size)
        data = b""
        while offset < log["bytes"] and (chunk := await self._read(survey, log, offset)).data:
            data, offset = data + chunk.data, chunk.offset + len(chunk.data)
        text = data.decode(errors="replace")
        return (start and text.partition("\n")[2]) or text

    async def _read(self, survey: Survey, log: m.Row, offset: int) -> m.LogChunk:
        node = next(node for node in survey.gcs["raylets"] if node.id == log["node_id"])
        request = m.ReadLog(log["worker_id"], offset)
        try:
            with trio.move_on_after(self._seconds):
                return await self._caller.call(node.address, request, (NobodyListens, Rejected))
            reason = f"no answer within {self._seconds:g} s"
        except ChannelClosed as error:
            reason = str(error)
        raise ConnectionError(f"cannot read the logs of node {node.id}: {reason}")


def _matches(survey: Survey, name: str, text: str) -> set[Subject]:
    logs = list(views.from_raylets(survey, "logs"))
    living = list(views.from_raylets(survey, "workers"))
    actors = list(survey.gcs["actors"])
    named = [Subject("actor", actor["actor_id"]) for actor in actors if actor["name"] == name]
    with_pid = [
        {Subject("worker", row["worker_id"]) for row in rows if str(row["pid"]) == name}
        for rows in (living, logs, [actor for actor in actors if actor["worker_id"]])
    ]
    everything = {
        Subject(kind, row[f"{kind}_id"])
        for kind, rows in (("worker", logs + living), ("actor", actors + logs), ("job", survey.gcs["jobs"]))
        for row in rows
        if row[f"{kind}_id"]
    }
    by_id = {subject for subject in everything if subject.id.startswith(text)}
    # Of actors with one name, the GCS lists the living one first, and then the latest to die.
    return next(filter(None, [*with_pid, set(named[:1]), by_id]), set())


def _is_alive(survey: Survey, subject: Subject) -> bool:
    kind, id_ = subject
    if kind == "task":
        return any(task["task_id"] == id_ and not task["end_time_ms"] for task in views.tasks(survey))
    if kind == "worker":
        workers = views.from_raylets(survey, "workers")
        return bool(survey.silent) or any(row["worker_id"] == id_ for row in workers)
    actors = (actor for actor in survey.gcs["actors"] if actor["state"] != "DEAD")
    jobs = (job for job in survey.gcs.get("jobs", ()) if job["status"] != "FINISHED")
    return any(row.get(f"{kind}_id") == id_ for row in (*actors, *jobs))


def _remarks_on_missing_logs(survey: Survey, subject: Subject) -> list[str]:
    remarks = [partial_answer(who) for who in survey.unanswered]
    rows = views.tasks(survey) if subject.kind == "task" else survey.gcs.get("actors", ())
    hosts = {row["node_id"] for row in rows if row.get(f"{subject.kind}_id") == subject.id}
    return remarks + [
        f"node {node['node_id']} is dead: its logs are in tinyray's home on {node['node_name']}, under logs/"
        for node in survey.gcs["nodes"]
        if node["state"] == "DEAD" and node["node_id"] in hosts
    ]
