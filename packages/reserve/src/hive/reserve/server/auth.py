"""Authenticates every request to the API, before its body is read.

Each route states its rule, as `openapi_extra=MEMBERS`, and one that does not cannot be made. This
module keeps out those who are not logged in. The service checks who owns what, and who is an admin,
in the transaction that acts.
"""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import tzinfo
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

from hive.core import InputError, display_timezone
from hive.reserve.api import TIME_ZONE
from hive.reserve.api.errors import Failure
from hive.reserve.server import sessions
from hive.reserve.server.context import AppState, RequestContext
from hive.reserve.server.rate_limit import network_of
from hive.reserve.server.request_body import NO_NUL, LargeRequest, LimitedRequest
from hive.reserve.service.unit_of_work import only_while_valid

RULE = "x-access"
BODY_LIMIT = "x-body-limit"
"""In MiB, or the name of the setting that has them."""
USUAL_BODY_LIMIT_MIB = 1

_LOGGED_IN: dict[str, Any] = {"security": [{"token": []}, {"cookie": []}]}

ANYONE: dict[str, Any] = {RULE: "anyone"}
MEMBERS = {RULE: "members", **_LOGGED_IN}
OWNER_OR_ADMINS = {RULE: "owner-or-admins", **_LOGGED_IN}
OWNER = {RULE: "owner", **_LOGGED_IN}
ADMINS = {RULE: "admins", **_LOGGED_IN}

_ADMISSION_LASTS_S = 0.05


def authorized_router(tag: str) -> APIRouter:
    failure = {"model": Failure, "description": "Every error has this shape."}
    return APIRouter(tags=[tag], route_class=_AuthorizedRoute, responses={"default": failure})


class _AuthorizedRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        stated, handle = self.openapi_extra or {}, super().get_route_handler()
        rule, limit = stated[RULE], stated.get(BODY_LIMIT, USUAL_BODY_LIMIT_MIB)

        async def gated(plain: Request) -> Response:
            app_state: AppState = plain.app.state.app_state
            mib = getattr(app_state.settings, limit) if isinstance(limit, str) else limit
            is_open = rule == ANYONE[RULE]
            context = await _admit(app_state, plain, is_open=is_open)
            if BODY_LIMIT in stated and rule == ADMINS[RULE]:
                async with app_state.limits.look_up(_address(plain), context.user):
                    require_admin = app_state.calendar.accounts.require_admin
                    await run_in_threadpool(require_admin, context.user, "do that")
            admitted_at = time.monotonic()
            sender = ("member", context.user) if context.presented else ("address", _address(plain))
            async with (
                self._arrived(LimitedRequest(plain, mib), context) as request,
                app_state.limits.turn(request, sender, self.name),
            ):
                # Or a request could be begun, and finished after its login has ended.
                if time.monotonic() - admitted_at > _ADMISSION_LASTS_S:
                    context = await _admit(app_state, plain, is_open=is_open)
                request.state.context = replace(context, request=request)
                with (
                    display_timezone(_zone(request.headers.get(TIME_ZONE))),
                    only_while_valid(None if is_open else context.credential),
                ):
                    return await _unwrapped(handle(request))

        return gated

    @asynccontextmanager
    async def _arrived(
        self, request: LimitedRequest, context: RequestContext
    ) -> AsyncIterator[Request]:
        if BODY_LIMIT in (self.openapi_extra or {}):
            async with context.app_state.large_bodies.taken_in(request, context.user) as body:
                yield LargeRequest(request, body, self._validated)
        else:
            await request.body()
            yield request

    def _validated(self, document: object) -> object:
        """FastAPI would do this on the event loop. It passes what has been done already."""
        assert self.body_field
        value, errors = self.body_field.validate(document, loc=("body",))
        if errors:
            raise RequestValidationError(errors)
        return value


async def _admit(app_state: AppState, request: Request, *, is_open: bool) -> RequestContext:
    presented = None
    if found := sessions.secret_of(request):
        kind, secret = found
        async with app_state.limits.look_up(_address(request), secret):
            presented = await run_in_threadpool(app_state.calendar.accounts.identify, kind, secret)
    request.state.context = context = RequestContext(app_state, request, presented)
    _check(context, is_open=is_open)
    return context


def _address(request: Request) -> str:
    return network_of(request.client.host if request.client else "")


def _check(context: RequestContext, *, is_open: bool) -> None:
    request = context.request
    if not is_open:
        context.require_login()
    if request.method not in ("GET", "HEAD"):
        sessions.refuse_other_sites(request)
    if "\0" in request.scope["path"] or b"%00" in request.scope["query_string"]:
        raise InputError(NO_NUL)


async def _unwrapped(handling: Awaitable[Response]) -> Response:
    try:
        return await handling
    except HTTPException as error:  # FastAPI wraps whatever is raised while it reads the body.
        if isinstance(error.__cause__, InputError | RequestValidationError):
            raise error.__cause__ from None
        raise


def _zone(name: str | None) -> tzinfo | None:
    """One that this machine does not know yet is no reason to refuse a request."""
    try:
        return ZoneInfo(name) if name else None
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return None
