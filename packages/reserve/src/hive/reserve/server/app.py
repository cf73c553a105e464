"""The FastAPI application: its routes, its middleware and its OpenAPI document."""

import ast
import inspect
import sys
import time
from collections.abc import Iterable
from functools import cache
from itertools import pairwise
from typing import Any, TypeGuard, get_args, get_type_hints

from fastapi import FastAPI
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hive.reserve.api import PREFIX, SESSION_KEY
from hive.reserve.api.responses import Failure
from hive.reserve.server.auth import COOKIE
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
    web,
)
from hive.reserve.server.routes import calendar as calendar_routes
from hive.reserve.service.calendar import LocalCalendar
from hive.reserve.settings import ReserveSettings
from hive.reserve.watcher.context import WatcherHealth

ROUTERS = (bookings, nodes, jobs, rules, maintenance, reports, calendar_routes, watcher, accounts)

_DESCRIPTION = """Book GPUs, and run jobs on them.

Times include their UTC offset. Durations are returned in ISO 8601, such as `PT4H`, and may also be
sent as seconds. Each operation's `x-access` says who may call it."""
_SECURITY_SCHEMES = {
    "token": {"type": "http", "scheme": "bearer"},
    "cookie": {
        "type": "apiKey",
        "in": "cookie",
        "name": COOKIE,
        "description": f"The cookie is valid only together with the header {SESSION_KEY}.",
    },
}
_DEFAULT_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}


class _Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Return the OpenAPI document, with its texts taken from the docstrings.

        pydantic's `use_attribute_docstrings` would parse the source for every model and route at
        each start. Here it is parsed once, and only if someone asks for the document.
        """
        if self.openapi_schema:
            return self.openapi_schema
        document = super().openapi()
        document["components"]["securitySchemes"] = _SECURITY_SCHEMES
        for path in document["paths"].values():
            for operation in path.values():
                summary, _, details = operation.pop("description").partition("\n\n")
                operation |= {"summary": summary} | ({"description": details} if details else {})
        classes = {
            kind.__name__.partition("[")[0]: kind
            for kind in _classes_in(_route_annotations(), set())
        }
        for schema in document["components"]["schemas"].values():
            if kind := classes.get(schema.get("title", "").partition("[")[0]):
                for key, text in _field_docstrings(kind).items():
                    schema["properties"].get(key, {}).setdefault("description", text)
        return document


def _route_annotations() -> list[object]:
    """Return the types of every route's body and answers."""
    annotations: list[object] = [Failure]
    for module in (*ROUTERS, feeds_and_metrics):
        for route in module.router.routes:
            assert isinstance(route, APIRoute)
            annotations += [route.response_model, get_type_hints(route.endpoint).get("body")]
    return annotations


def _classes_in(annotations: Iterable[object], classes: set[type]) -> set[type]:
    """Add to `classes` each of hive's classes that these types contain, at any depth."""
    for annotation in annotations:
        _classes_in(get_args(annotation), classes)
        if _is_hive_class(annotation) and annotation not in classes:
            classes.add(annotation)
            if issubclass(annotation, BaseModel):
                _classes_in((f.annotation for f in annotation.model_fields.values()), classes)
            else:
                _classes_in(get_type_hints(annotation).values(), classes)
    return classes


def _is_hive_class(value: object) -> TypeGuard[type]:
    return isinstance(value, type) and value.__module__.startswith("hive.")


def _field_docstrings(kind: type) -> dict[str, str]:
    """Return the docstring under each field of a class, including the inherited fields."""
    docstrings: dict[str, str] = {}
    # A TypedDict keeps its bases only in `__orig_bases__`.
    for base in reversed((*kind.__bases__, *vars(kind).get("__orig_bases__", ()))):
        if _is_hive_class(base):
            docstrings |= _field_docstrings(base)
    for statements in pairwise(_class_bodies(kind.__module__).get(kind.__name__, [])):
        match statements:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                docstrings[name] = inspect.cleandoc(text)
    return docstrings


@cache
def _class_bodies(module: str) -> dict[str, list[ast.stmt]]:
    statements = ast.parse(inspect.getsource(sys.modules[module])).body
    return {node.name: node.body for node in statements if isinstance(node, ast.ClassDef)}


def create_app(
    calendar: LocalCalendar, settings: ReserveSettings, watcher_health: WatcherHealth | None = None
) -> FastAPI:
    """Create the application that serves a calendar.

    It needs no path prefix: a proxy strips that, and every address in an answer is relative.
    """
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
    app.add_middleware(_ResponseMiddleware, metrics=app.state.metrics)
    return app


class _ResponseMiddleware:
    """Counts and times each answer, and keeps browsers from storing it or guessing its type."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, has_answered = time.perf_counter(), False

        def observe(status: int) -> None:
            operation = getattr(scope.get("route"), "name", "other")
            self._metrics.observe(operation, status, time.perf_counter() - began)

        async def send_with_headers(message: Message) -> None:
            nonlocal has_answered
            if message["type"] == "http.response.start":
                for name, value in _DEFAULT_HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
                has_answered = True
                observe(message["status"])
            await send(message)

        try:
            await self._app(scope, receive, send_with_headers)
        except Exception:
            if not has_answered:
                observe(500)
            raise
