"""The dashboard's three routes. All are read-only, and all need the token."""

from __future__ import annotations

import base64
import hashlib
import hmac
import json
import os
from collections import Counter
from collections.abc import Awaitable, Callable
from importlib.resources import files

import trio
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from tinyray._dashboard import exposition
from tinyray._observe import views
from tinyray._observe.survey import Survey, take_survey
from tinyray._wire.messages import Row

_PAGE_TOPICS = ("nodes", "jobs", "workers", "actors", "tasks", "events", "placement_groups")
_PATIENCE_SECONDS = 2
_TASKS_OF_EACH_PROCESS = 300
_MAX_ROWS = 200
_MAX_EVENTS = 50
_MAX_BARS = 1000
_BAR_FIELDS = ("name", "state", "worker_id", "worker_pid", "start_time_ms", "end_time_ms")


class Dashboard:
    def __init__(self, address: str, tokens: list[str]) -> None:
        self._address = address
        self._tokens = tokens
        self._surveying = trio.Lock()  # however many pages are open, the cluster is asked one thing at a time
        page, script, style = (
            files(__package__).joinpath(f"page.{x}").read_text("utf-8") for x in ("html", "js", "css")
        )
        self._page = page.replace("/*style*/", style).replace("/*script*/", script)
        self._headers = {
            "Content-Security-Policy": f"default-src 'none'; script-src {_hash(script)}; "
            f"style-src {_hash(style)}; connect-src 'self'; img-src data:; frame-ancestors 'none'",
            "Cache-Control": "no-store",
            "Referrer-Policy": "no-referrer",
            "X-Content-Type-Options": "nosniff",
        }
        routes = {"/": self._show_page, "/api/state": self._show_state, "/metrics": self._show_metrics}
        self.app = Starlette(routes=[Route(path, self._guarded(show)) for path, show in routes.items()])

    def _guarded(self, show: Callable[[], Awaitable[Response]]) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            try:
                response = await show() if self._has_token(request) else _refusal()
            except OSError as error:
                response = PlainTextResponse(str(error), 503)
            response.headers.update(self._headers)
            return response

        return endpoint

    def _has_token(self, request: Request) -> bool:
        """Never from a cookie, which a browser would give to every other port of this host too."""
        in_header = request.headers.get("authorization", "").partition(" ")[2].strip().encode("latin-1")
        given = in_header or request.query_params.get("token", "").encode(errors="replace")
        return any(hmac.compare_digest(given, os.fsencode(token)) for token in self._tokens)

    async def _survey(self, topics: tuple[str, ...]) -> Survey:
        async with self._surveying:
            return await take_survey(self._address, topics, _PATIENCE_SECONDS, _TASKS_OF_EACH_PROCESS)

    async def _show_page(self) -> Response:
        return HTMLResponse(self._page)

    async def _show_state(self) -> Response:
        state = _page_state(await self._survey(_PAGE_TOPICS))
        return Response(json.dumps(state), media_type="application/json")

    async def _show_metrics(self) -> Response:
        text = exposition.render(await self._survey(exposition.TOPICS))
        return Response(text, media_type=exposition.CONTENT_TYPE)


def _page_state(survey: Survey) -> Row:
    tables = {
        kind: views.KINDS[kind].rows(survey)
        for kind in ("nodes", "jobs", "workers", "actors", "placement_groups")
    }
    started = [task for task in views.tasks(survey) if task["start_time_ms"]]
    return {
        **{kind: rows[:_MAX_ROWS] for kind, rows in tables.items()},
        "totals": {kind: len(rows) for kind, rows in tables.items()},
        "states": {
            "tasks": views.task_states(survey),
            **{
                kind: Counter(row["state"] for row in tables[kind]) for kind in ("nodes", "workers", "actors")
            },
        },
        "timeline": [{field: task[field] for field in _BAR_FIELDS} for task in started[:_MAX_BARS]],
        "events": views.events(survey)[:_MAX_EVENTS],
        "unanswered": survey.unanswered,
        "time_ms": 1000 * survey.taken_at,
    }


def _refusal() -> Response:
    advice = "The token is missing or wrong. Open the URL that was printed, with its ?token=..."
    return PlainTextResponse(advice, 401, {"WWW-Authenticate": "Bearer"})


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
