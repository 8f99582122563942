"""The files that jobs have uploaded. They are kept until the job, and its detached actors, have ended."""

from __future__ import annotations

from tinyray._gcs.jobs import Jobs
from tinyray._gcs.journal import Journal, Table
from tinyray._wire import messages as m
from tinyray._wire.loop import Loop
from tinyray._wire.rpc import Handlers


class Packages:
    def __init__(self, loop: Loop, jobs: Jobs, journal: Journal) -> None:
        self.chunks: dict[str, dict[str, bytes]] = {}  # by job, and by name
        self._loop = loop
        self._jobs = jobs
        self._journal = journal
        self._table: Table[bytes] = journal.table("packages")
        for key, data in self._table.stored().items():
            origin, name = key.split("/", 1)
            self._chunks_of(origin)[name] = data

    def handlers(self) -> Handlers:
        return {m.PutChunk: self._put, m.GetChunk: self._get}

    async def _put(self, request: m.PutChunk) -> None:
        await self._journal.admit("a part of this job's runtime_env", len(request.data))
        name = f"{request.index}/{request.uri}"
        self._chunks_of(request.origin)[name] = request.data
        self._table.put(f"{request.origin}/{name}", request.data)
        await self._table.saved(f"{request.origin}/{name}")

    def _get(self, request: m.GetChunk) -> bytes | None:
        name = f"{request.index}/{request.uri}"
        return next((chunks[name] for chunks in self.chunks.values() if name in chunks), None)

    def _chunks_of(self, origin: str) -> dict[str, bytes]:
        if origin not in self.chunks:
            self._loop.spawn(self._drop_after_use, origin)
        return self.chunks.setdefault(origin, {})

    async def _drop_after_use(self, origin: str) -> None:
        while users := [job_id for job_id, job in self._jobs.running.items() if job.info.origin == origin]:
            await self._jobs.end(users[0])
        for name in self.chunks.pop(origin):
            self._table.delete(f"{origin}/{name}")
