"""Tokens and cookies: who sent a request, and whether another site could have made them do so.

A browser sends a cookie to every port of a host, such as that of a member's Jupyter. So the cookie
has only half of a session's secret. The page keeps the other half, its key, where only its own
origin can read it.
"""

from fastapi import Request, Response

from hive.reserve.api import SESSION_KEY
from hive.reserve.domain.accounts import LIFETIMES, IssuedCredential, Kind
from hive.reserve.domain.errors import ForbiddenError
from hive.reserve.server.context import RequestContext

COOKIE = "hive_session"

_KEY_LENGTH = 24


def secret_of(request: Request) -> tuple[Kind, str] | None:
    """Return the token or the session that came with a request, and which of the two it is.

    A proxy's own Basic authorisation does not get in the way of the cookie.
    """
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return "api", token.strip()
    cookie, key = request.cookies.get(COOKIE), request.headers.get(SESSION_KEY)
    return ("session", cookie + key) if cookie and key else None


def key_of(session: IssuedCredential) -> str:
    return session.secret[-_KEY_LENGTH:]


def refuse_other_sites(request: Request) -> None:
    """To a browser, another port of this host is the same site, but not the same origin."""
    if request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        raise ForbiddenError("Pages of other sites cannot change anything here.")


def set_cookie(visit: RequestContext, response: Response, session: IssuedCredential | None) -> None:
    """None removes it.

    It names no path, so the browser keeps it to the folder of the route that sets it. Those all
    lie directly in the API's folder, whatever the prefix.
    """
    response.set_cookie(
        COOKIE,
        session.secret[:-_KEY_LENGTH] if session else "",
        max_age=int(LIFETIMES["session"].total_seconds()) if session else 0,
        path=None,
        secure=visit.request.url.scheme == "https" or visit.base_url.startswith("https:"),
        httponly=True,
        samesite="strict",
    )
