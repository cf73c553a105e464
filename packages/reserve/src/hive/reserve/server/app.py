"""The application: its routes, and what is done for every answer."""

import time
from typing import Any

from fastapi import FastAPI
from fastapi.middleware.gzip import GZipMiddleware
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hive.reserve.api import PREFIX, SESSION_KEY
from hive.reserve.server import sessions
from hive.reserve.server.context import AppState
from hive.reserve.server.errors import handle_failures
from hive.reserve.server.metrics import Metrics
from hive.reserve.server.routes import (
    accounts,
    bookings,
    feeds_and_metrics,
    jobs,
    maintenance,
    nodes,
    reports,
    rules,
    watcher,
)
from hive.reserve.server.routes import calendar as calendar_routes
from hive.reserve.server.web import routes as web
from hive.reserve.service.calendar import LocalCalendar
from hive.reserve.settings import ReserveSettings
from hive.reserve.watcher.context import WatcherHealth

ROUTERS = (bookings, nodes, jobs, rules, maintenance, reports, calendar_routes, watcher, accounts)

_DESCRIPTION = """Book GPUs, and run jobs on them.

Times have an offset. Durations are answered in ISO 8601, as `PT4H`, and may also be sent as
seconds. Each operation's `x-access` says who may call it."""
_SECURITY_SCHEMES = {
    "token": {"type": "http", "scheme": "bearer"},
    "cookie": {
        "type": "apiKey",
        "in": "cookie",
        "name": sessions.COOKIE,
        "description": f"It counts only with the header {SESSION_KEY}.",
    },
}
_UNLESS_SET = {"cache-control": "no-store", "x-content-type-options": "nosniff"}


class _Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        document["components"]["securitySchemes"] = _SECURITY_SCHEMES
        return document


def create_app(
    calendar: LocalCalendar, settings: ReserveSettings, watcher_health: WatcherHealth | None = None
) -> FastAPI:
    """It knows of no prefix: a proxy takes that off, and every address in an answer is relative."""
    app = _Application(
        title="hive reserve",
        version=accounts.version(),
        description=_DESCRIPTION,
        servers=[{"url": "."}],
        docs_url=None,  # FastAPI's two viewers load their scripts from a CDN.
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.app_state = AppState(calendar, settings, watcher_health)
    app.state.metrics = Metrics(calendar)
    for module in ROUTERS:
        app.include_router(module.router, prefix=PREFIX)
    app.include_router(feeds_and_metrics.router)
    app.include_router(web.router)
    handle_failures(app)
    app.add_middleware(GZipMiddleware, minimum_size=4096, compresslevel=1)
    app.add_middleware(_Answering, metrics=app.state.metrics)
    return app


class _Answering:
    """Counts and times each answer, and keeps browsers from storing it or guessing its type."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, has_answered = time.perf_counter(), False

        def observe(status: int) -> None:
            operation = getattr(scope.get("route"), "name", "other")
            self._metrics.observe(operation, status, time.perf_counter() - began)

        async def sending(message: Message) -> None:
            nonlocal has_answered
            if message["type"] == "http.response.start":
                for name, value in _UNLESS_SET.items():
                    MutableHeaders(scope=message).setdefault(name, value)
                has_answered = True
                observe(message["status"])
            await send(message)

        try:
            await self._app(scope, receive, sending)
        except Exception:
            if not has_answered:
                observe(500)
            raise
