"""What the `job` commands read from a cluster, and change in it."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from typing import TypeVar

from tinyray._cli.connection import PATIENCE_SECONDS, ask
from tinyray._cli.supervisor import NAMESPACE, PAGE_BYTES, STATE_PREFIX, Submission, pages_prefix
from tinyray._wire import messages as m

R = TypeVar("R")

_TABLE = NAMESPACE.encode()
_KEPT_JOBS = 100
_POLL_SECONDS = 0.2


class Submissions:
    def __init__(self, address: str) -> None:
        self._address = address
        self._settings = ask(address, m.GetCluster()).settings

    def ids(self) -> list[str]:
        return self._keys(STATE_PREFIX)

    def get(self, job_id: str) -> Submission | None:
        state = self._stored(job_id)
        if state and state.status == "RUNNING" and not self._ask(m.FindActor(NAMESPACE, job_id)):
            state = self._stored(job_id)  # it may have ended between the two looks
            if state and state.status == "RUNNING":
                return state._replace(status="FAILED", reason="its supervisor or its node died")
        return state

    def drivers(self) -> list[m.JobView]:
        """Every driver but those of `job submit` itself."""
        return [job for job in self._ask(m.ListJobs()) if job.info.namespace != NAMESPACE]

    def output(self, job_id: str, *, follow: bool) -> Iterator[bytes]:
        position = 0
        while True:
            is_last = not (follow and (state := self.get(job_id)) and state.status == "RUNNING")
            for number in sorted(map(int, self._keys(pages_prefix(job_id)))):
                start = number * PAGE_BYTES
                if start + PAGE_BYTES > position and (page := self._value(f"{pages_prefix(job_id)}{number}")):
                    if start > position:
                        yield f"[{start - position:,} bytes of output were not kept]\n".encode()
                    yield page[max(0, position - start) :]
                    position = start + len(page)
                    if len(page) < PAGE_BYTES:
                        break
            if is_last:
                return
            time.sleep(_POLL_SECONDS)

    def stop(self, job_id: str) -> None:
        """Return when the command and the workers of its drivers are gone."""
        if actor := self._ask(m.FindActor(NAMESPACE, job_id)):
            order = m.DestroyActor(_order_id(), actor.id, "killed", self._settings.kill_timeout)
            self._ask(m.AwaitActorExit(actor.id, self._ask(order)))
            if (state := self._stored(job_id)) and state.status == "RUNNING":
                stopped = state._replace(status="STOPPED").encode()
                self._ask(m.KvPut(_order_id(), _TABLE, os.fsencode(STATE_PREFIX + job_id), stopped, True))
        for job in self.drivers():
            if job.is_running and job_id in (job.info.id, job.info.submission):
                self._ask(m.FinishJob(job.info.id))

    def forget_old(self) -> None:
        """Ids start with the time, so they sort by age."""
        for job_id in sorted(self.ids())[:-_KEPT_JOBS]:
            if not self._ask(m.FindActor(NAMESPACE, job_id)):
                self._ask(m.KvDelete(_order_id(), _TABLE, pages_prefix(job_id).encode(), True))
                self._ask(m.KvDelete(_order_id(), _TABLE, (STATE_PREFIX + job_id).encode(), False))

    def _stored(self, job_id: str) -> Submission | None:
        data = self._value(STATE_PREFIX + job_id)
        return Submission.decode(data) if data else None

    def _value(self, key: str) -> bytes | None:
        return self._ask(m.KvGet(_TABLE, os.fsencode(key)))

    def _keys(self, prefix: str) -> list[str]:
        return [key.decode().removeprefix(prefix) for key in self._ask(m.KvKeys(_TABLE, os.fsencode(prefix)))]

    def _ask(self, request: m.Request[R]) -> R:
        seconds = self._settings.head_timeout + self._settings.kill_timeout + PATIENCE_SECONDS
        return ask(self._address, request, seconds, is_patient=True)


def _order_id() -> str:
    return os.urandom(16).hex()
