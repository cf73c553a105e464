"""Authentication of every API request, by token or by session cookie, before its body is read.

Each route declares who may call it, as in `openapi_extra=MEMBERS`, and a route that does not cannot
be created. This module only refuses those who are not logged in. The service checks who owns what,
and who is an admin, in the transaction that acts.

A browser sends a cookie to every port of a host, such as that of a member's Jupyter. The cookie
therefore holds only half of a session's secret. The page keeps the other half, the session key,
where only its own origin can read it.
"""

import re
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

from hive.core import InputError, RefusedError, display_timezone
from hive.reserve.api import CLIENT_NAME, REVISION, SESSION_KEY, TIME_ZONE
from hive.reserve.api.responses import Failure
from hive.reserve.domain.accounts import LIFETIMES, IssuedCredential, Kind
from hive.reserve.domain.errors import ForbiddenError
from hive.reserve.server.context import AppState, RequestContext
from hive.reserve.server.rate_limit import network_of
from hive.reserve.server.request_body import NO_NUL, LargeRequest, LimitedRequest
from hive.reserve.service.unit_of_work import only_while_valid

RULE = "x-access"
BODY_LIMIT = "x-body-limit"
"""The key for a route's body limit, which is a number of MiB or the name of a setting."""
USUAL_BODY_LIMIT_MIB = 1
MIN_CLIENT = "x-min-client-revision"
"""The key for the oldest API revision at which hive's client can read a route's answer."""

_LOGGED_IN: dict[str, Any] = {"security": [{"token": []}, {"cookie": []}]}

ANYONE: dict[str, Any] = {RULE: "anyone"}
MEMBERS = {RULE: "members", **_LOGGED_IN}
OWNER_OR_ADMINS = {RULE: "owner-or-admins", **_LOGGED_IN}
OWNER = {RULE: "owner", **_LOGGED_IN}
ADMINS = {RULE: "admins", **_LOGGED_IN}

COOKIE = "hive_session"

_KEY_LENGTH = 24
_USER_AGENT = re.compile(rf"{CLIENT_NAME}/\S*(?: \(api ([0-9]{{1,9}})\))?")
_REAUTHENTICATE_AFTER_S = 0.05


def authorized_router(tag: str) -> APIRouter:
    """Create a router whose routes authenticate the caller and limit the request."""
    failure = {"model": Failure, "description": "Every error has this shape."}
    return APIRouter(tags=[tag], route_class=_AuthorizedRoute, responses={"default": failure})


class _AuthorizedRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """Wrap the route's handler in authentication, the body limit and the concurrency limit."""
        declared, handle = self.openapi_extra or {}, super().get_route_handler()
        rule, limit = declared[RULE], declared.get(BODY_LIMIT, USUAL_BODY_LIMIT_MIB)

        async def authorized(incoming: Request) -> Response:
            app_state: AppState = incoming.app.state.app_state
            mib = getattr(app_state.settings, limit) if isinstance(limit, str) else limit
            is_open = rule == ANYONE[RULE]
            context = await _authenticate(app_state, incoming, is_open=is_open)
            _refuse_old_client(incoming, declared.get(MIN_CLIENT, 1))
            if BODY_LIMIT in declared and rule == ADMINS[RULE]:
                async with app_state.limits.look_up(_address(incoming), context.user):
                    require_admin = app_state.calendar.accounts.require_admin
                    await run_in_threadpool(require_admin, context.user, "do that")
            authenticated_at = time.monotonic()
            sender = (
                ("member", context.user) if context.presented else ("address", _address(incoming))
            )
            async with (
                self._with_body(LimitedRequest(incoming, mib), context) as request,
                app_state.limits.slot(request, sender, self.name),
            ):
                # Otherwise a slow request could take effect after its login has ended.
                if time.monotonic() - authenticated_at > _REAUTHENTICATE_AFTER_S:
                    context = await _authenticate(app_state, incoming, is_open=is_open)
                request.state.context = replace(context, request=request)
                with (
                    display_timezone(_zone(request.headers.get(TIME_ZONE))),
                    only_while_valid(None if is_open else context.credential),
                ):
                    return await _unwrapped(handle(request))

        return authorized

    @asynccontextmanager
    async def _with_body(
        self, request: LimitedRequest, context: RequestContext
    ) -> AsyncIterator[Request]:
        if BODY_LIMIT in (self.openapi_extra or {}):
            async with context.app_state.large_bodies.receive(request, context.user) as body:
                yield LargeRequest(request, body, self._validated)
        else:
            await request.body()
            yield request

    def _validated(self, document: object) -> object:
        """Validate a large body in a worker thread, which FastAPI would do on the event loop.

        FastAPI then accepts the validated value as it is.
        """
        assert self.body_field
        value, errors = self.body_field.validate(document, loc=("body",))
        if errors:
            raise RequestValidationError(errors)
        return value


async def _authenticate(app_state: AppState, request: Request, *, is_open: bool) -> RequestContext:
    presented = None
    if kind_and_secret := _secret_of(request):
        kind, secret = kind_and_secret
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
        _refuse_other_sites(request)
    if "\0" in request.scope["path"] or b"%00" in request.scope["query_string"]:
        raise InputError(NO_NUL)


def _refuse_old_client(request: Request, needed: int) -> None:
    """Refuse a hive client that could not read the answer, before anything is changed.

    It may still use the other routes, so that upgrading the server does not let the leases of
    running programs lapse. Other programs, such as curl, are never refused.
    """
    client = _USER_AGENT.match(request.headers.get("user-agent", ""))
    if client and (revision := int(client[1] or 1)) < needed:
        raise RefusedError(
            f"Your hive is too old for this command. It speaks revision {revision} of the API, "
            f"and the server speaks revision {REVISION}.",
            remedy="Upgrade hive on your machine to the version that the server runs.",
        )


async def _unwrapped(handling: Awaitable[Response]) -> Response:
    try:
        return await handling
    except HTTPException as error:  # FastAPI wraps whatever is raised while it reads the body.
        if isinstance(error.__cause__, InputError | RequestValidationError):
            raise error.__cause__ from None
        raise


def _zone(name: str | None) -> tzinfo | None:
    """Return the named time zone, or None, since an unknown one is no reason to refuse."""
    try:
        return ZoneInfo(name) if name else None
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return None


def _secret_of(request: Request) -> tuple[Kind, str] | None:
    """Return the kind and the secret of the token or session that came with a request.

    A proxy's own Basic authorisation does not hide the cookie.
    """
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return "api", token.strip()
    cookie, key = request.cookies.get(COOKIE), request.headers.get(SESSION_KEY)
    return ("session", cookie + key) if cookie and key else None


def session_key_of(session: IssuedCredential) -> str:
    """Return the half of a session's secret that the page keeps."""
    return session.secret[-_KEY_LENGTH:]


def _refuse_other_sites(request: Request) -> None:
    """Refuse a browser's request from another origin, including another port of this host."""
    if request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        raise ForbiddenError("Pages of other sites cannot change anything here.")


def set_cookie(
    context: RequestContext, response: Response, session: IssuedCredential | None
) -> None:
    """Set the session cookie, or remove it if `session` is None.

    The cookie names no path, so the browser limits it to the folder of the route that sets it. All
    such routes lie directly in the API's folder, whatever the prefix.
    """
    response.set_cookie(
        COOKIE,
        session.secret[:-_KEY_LENGTH] if session else "",
        max_age=int(LIFETIMES["session"].total_seconds()) if session else 0,
        path=None,
        secure=context.request.url.scheme == "https" or context.base_url.startswith("https:"),
        httponly=True,
        samesite="strict",
    )
