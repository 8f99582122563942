"""The dashboard's routes. All are read-only, and all need the token."""

from __future__ import annotations

import base64
import functools
import hashlib
import hmac
import json
import os
from collections.abc import Awaitable, Callable
from importlib.resources import files

import trio
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from tinyray._dashboard import details, exposition, overview, tables
from tinyray._dashboard.cpu import CpuMeter
from tinyray._observe.logs import LogReader
from tinyray._observe.survey import HeadGone, Survey, take_survey
from tinyray._wire.loop import open_loop
from tinyray._wire.messages import Row

_SCRIPTS = ("dom.js", "cells.js", "timeline.js", "views.js", "main.js")  # one module, in this order
_ANSWER_SECONDS = 2
_TASKS_IN_THE_TABLE = 11_000  # of each process, which remembers 10,000 calls and 1,000 errors
_TASKS_IN_A_SCRAPE = 300
_LONGEST_REUSE_SECONDS = 3
_REUSE_FACTOR = 4  # a survey is reused for this many times as long as it took

Endpoint = Callable[[Request], Awaitable[Response]]


class Dashboard:
    def __init__(self, address: str, tokens: list[str]) -> None:
        self._address = address
        self._tokens = tokens
        self._surveying = trio.Lock()  # however many pages are open, the cluster is asked one thing at a time
        self._reusable: tuple[object, float, Survey] | None = None
        self._cpu = CpuMeter()
        self._overview = overview.Overview()
        script, style = "\n".join(map(_read, _SCRIPTS)), _read("page.css")
        self._page = _read("page.html").replace("/*style*/", style).replace("/*script*/", script)
        self._headers = {
            "Content-Security-Policy": f"default-src 'none'; script-src {_hash(script)}; "
            f"style-src {_hash(style)}; connect-src 'self'; img-src data:; frame-ancestors 'none'",
            "Cache-Control": "no-store",
            "Referrer-Policy": "no-referrer",
            "X-Content-Type-Options": "nosniff",
        }
        routes: dict[str, Endpoint] = {
            "/": self._show_page,
            "/metrics": self._show_metrics,
            "/api/alive": self._show_alive,
            "/api/state": self._show_state,
        }
        for kind in tables.TABLES:
            routes[f"/api/{kind}"] = functools.partial(self._show_table, kind)
            routes[f"/api/{kind}/{{id}}"] = functools.partial(self._show_details, kind.removesuffix("s"))
        self.app = Starlette(routes=[Route(path, self._guarded(show)) for path, show in routes.items()])

    def _guarded(self, show: Endpoint) -> Endpoint:
        async def endpoint(request: Request) -> Response:
            try:
                response = await show(request) if self._has_token(request) else _refusal()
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

    async def _survey(
        self, topics: tuple[str, ...], limit: int = overview.MAX_BARS, prefix: str = ""
    ) -> Survey:
        """A slow survey is reused for a while, so that an open page takes little of the driver's time."""
        question = topics, limit, prefix
        async with self._surveying:
            start = trio.current_time()
            if self._reusable and self._reusable[0] == question and start < self._reusable[1]:
                return self._reusable[2]
            survey = await take_survey(self._address, topics, _ANSWER_SECONDS, limit, prefix)
            if "workers" in topics:
                self._cpu.measure(survey)
            reuse = min(_LONGEST_REUSE_SECONDS, _REUSE_FACTOR * (trio.current_time() - start))
            self._reusable = question, trio.current_time() + reuse * (not survey.silent), survey
            return survey

    async def _show_page(self, request: Request) -> Response:
        return HTMLResponse(self._page)

    async def _show_alive(self, request: Request) -> Response:
        """It asks only the head, and waits behind no survey."""
        try:
            await take_survey(self._address, (), _ANSWER_SECONDS)
        except ConnectionError as error:
            return _json({"head": "gone" if isinstance(error, HeadGone) else "silent"})
        return _json({"head": "alive"})

    async def _show_state(self, request: Request) -> Response:
        survey = await self._survey(overview.TOPICS)
        return _json(self._overview(survey), survey)

    async def _show_table(self, kind: str, request: Request) -> Response:
        survey = await self._survey(tables.TABLES[kind].topics, _TASKS_IN_THE_TABLE)
        try:
            return _json(tables.page(survey, kind, request.query_params), survey)
        except ValueError as error:
            return PlainTextResponse(str(error), 400)

    async def _show_details(self, kind: str, request: Request) -> Response:
        id_ = request.path_params["id"].lower()
        survey = await self._survey(details.TOPICS, prefix=id_ if kind == "task" else "")
        try:
            async with open_loop() as loop:
                tail = LogReader(loop, self._address, _ANSWER_SECONDS).tail
                return _json(await details.describe(survey, kind, id_, tail), survey)
        except details.Unknown as error:
            return PlainTextResponse(str(error), 404)

    async def _show_metrics(self, request: Request) -> Response:
        async with self._surveying:
            survey = await take_survey(self._address, exposition.TOPICS, _ANSWER_SECONDS, _TASKS_IN_A_SCRAPE)
        return Response(exposition.render(survey), media_type=exposition.CONTENT_TYPE)


def _read(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _json(answer: Row, survey: Survey | None = None) -> Response:
    caveats = {"unanswered": survey.unanswered} if survey else {}
    return Response(json.dumps(answer | caveats), media_type="application/json")


def _refusal() -> Response:
    advice = "The token is missing or wrong. Open the URL that was printed, with its ?token=..."
    return PlainTextResponse(advice, 401, {"WWW-Authenticate": "Bearer"})


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
