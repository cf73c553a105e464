"""Tokens and cookies: who sent a request, and whether another site could have made them do so."""

import hmac

from fastapi import Request, Response

from hive.reserve.api import CSRF_TOKEN
from hive.reserve.domain.credentials import LIFETIMES, Credential, Issued, digest_of
from hive.reserve.server.visits import Site, Visit
from hive.reserve.service.errors import ForbiddenError

COOKIE = "hive_session"


def identify(site: Site, request: Request) -> Credential | None:
    """A proxy's own Basic authorisation does not get in the way of the cookie."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return site.calendar.accounts.identify("api", token.strip())
    secret = request.cookies.get(COOKIE)
    return site.calendar.accounts.identify("session", secret) if secret else None


def csrf_token(session_secret: str) -> str:
    return digest_of(f"csrf\0{session_secret}")


def refuse_other_sites(request: Request) -> None:
    """To a browser, another port of this host is the same site, but not the same origin."""
    if request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        raise ForbiddenError("Pages of other sites cannot change anything here.")


def require_csrf_token(request: Request) -> None:
    sent = request.headers.get(CSRF_TOKEN, "").encode()
    if not hmac.compare_digest(sent, csrf_token(request.cookies[COOKIE]).encode()):
        raise ForbiddenError(f"The header {CSRF_TOKEN} is missing or wrong.", remedy="Reload.")


def set_cookie(visit: Visit, response: Response, session: Issued | None) -> None:
    """None removes it.

    It names no path, so the browser keeps it to the folder of the route that sets it. Those all
    lie directly in the API's folder, whatever the prefix.
    """
    response.set_cookie(
        COOKIE,
        session.secret if session else "",
        max_age=int(LIFETIMES["session"].total_seconds()) if session else 0,
        path=None,
        secure=visit.request.url.scheme == "https" or visit.base_url.startswith("https:"),
        httponly=True,
        samesite="strict",
    )
