"""What every request to the API passes before its body is read.

Each route states its rule, as `openapi_extra=MEMBERS`, and one that does not cannot be made. The
gate keeps out those who are not logged in. Who owns what, and who is an admin, is the service's to
check, in the transaction that acts.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextlib import nullcontext
from datetime import tzinfo
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import pydantic_core
from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

from hive.core import InputError, format_memory, times_shown_in
from hive.reserve.api import TIME_ZONE
from hive.reserve.api.errors import Failure
from hive.reserve.server import sessions
from hive.reserve.server.visits import Site, Visit
from hive.reserve.service.errors import TooLargeError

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
_BODY_TAKES_S = 600
_NUL = "A request cannot hold the character NUL."


def gated_router(tag: str) -> APIRouter:
    failure = {"model": Failure, "description": "Every error has this shape."}
    return APIRouter(tags=[tag], route_class=_GatedRoute, responses={"default": failure})


class _GatedRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        stated, handle = self.openapi_extra or {}, super().get_route_handler()
        rule, limit = stated[RULE], stated.get(BODY_LIMIT, USUAL_BODY_LIMIT_MIB)

        async def gated(plain: Request) -> Response:
            site: Site = plain.app.state.site
            mib = getattr(site.settings, limit) if isinstance(limit, str) else limit
            request, is_large = _LimitedRequest(plain, mib), BODY_LIMIT in stated
            visit = await _admit(site, request, rule)
            if is_large and rule == ADMINS[RULE]:
                await run_in_threadpool(site.calendar.accounts.require_admin, visit.user, "do that")
            admitted_at = time.monotonic()
            async with site.large_bodies if is_large else nullcontext():
                await request.body()
                # Or a request could be begun, and finished after its login has ended.
                if time.monotonic() - admitted_at > _ADMISSION_LASTS_S:
                    await _admit(site, request, rule)
                with times_shown_in(_zone(request.headers.get(TIME_ZONE))):
                    return await _unwrapped(handle(request))

        return gated


async def _admit(site: Site, request: Request, rule: str) -> Visit:
    presented = await run_in_threadpool(sessions.identify, site, request)
    request.state.visit = visit = Visit(site, request, presented)
    _check(visit, is_open=rule == ANYONE[RULE])
    return visit


def _check(visit: Visit, *, is_open: bool) -> None:
    request = visit.request
    if not is_open:
        visit.require_login()
    if request.method not in ("GET", "HEAD"):
        sessions.refuse_other_sites(request)
    if "\0" in request.scope["path"] or b"%00" in request.scope["query_string"]:
        raise InputError(_NUL)


async def _unwrapped(handling: Awaitable[Response]) -> Response:
    try:
        return await handling
    except HTTPException as error:  # FastAPI wraps whatever is raised while it reads the body.
        if isinstance(error.__cause__, InputError):
            raise error.__cause__ from None
        raise


def _zone(name: str | None) -> tzinfo | None:
    """One that this machine does not know yet is no reason to refuse a request."""
    try:
        return ZoneInfo(name) if name else None
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return None


class _LimitedRequest(Request):
    """Its body has a limit, and its JSON holds only text that a database can keep."""

    def __init__(self, request: Request, limit_mib: int) -> None:
        super().__init__(request.scope, request.receive)
        self._limit_mib = limit_mib

    async def stream(self) -> AsyncGenerator[bytes, None]:
        self._require_within(int(self.headers.get("content-length", 0)))
        size = 0
        async for chunk in super().stream():
            self._require_within(size := size + len(chunk))
            yield chunk

    async def body(self) -> bytes:
        try:
            async with asyncio.timeout(_BODY_TAKES_S):
                return await super().body()
        except TimeoutError:
            raise InputError(f"The body did not arrive within {_BODY_TAKES_S} s.") from None

    async def json(self) -> Any:
        body = await self.body()
        if rb"\u0000" in body.replace(rb"\\", b""):
            raise InputError(_NUL)
        try:
            return pydantic_core.from_json(body, allow_inf_nan=False)
        except ValueError as error:
            raise InputError(f"The body is not JSON in UTF-8: {error}.") from None

    def _require_within(self, size: int) -> None:
        if size > self._limit_mib * 1024**2:
            limit = format_memory(self._limit_mib)
            raise TooLargeError(f"The request is larger than the limit of {limit}.")
