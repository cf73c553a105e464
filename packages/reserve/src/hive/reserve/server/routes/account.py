"""Logging in and out, and a user's own password and tokens."""

from functools import cache
from importlib import metadata

from fastapi import Response

from hive.reserve.api import requests
from hive.reserve.api.responses import Me, NewSession, NewToken, Page, ServerInfo, Token
from hive.reserve.domain.accounts import Issued
from hive.reserve.server import sessions
from hive.reserve.server.gate import ANYONE, MEMBERS, OWNER_OR_ADMINS, gated_router
from hive.reserve.server.paging import Paged
from hive.reserve.server.trust import proving_nodes
from hive.reserve.server.visits import Here, RequestContext

router = gated_router("Account")


@cache
def version() -> str:
    return metadata.version("hivectl-reserve")


@router.get("/server", openapi_extra=ANYONE)
def describe_server(visit: Here) -> ServerInfo:
    """`me` is null unless you are logged in."""
    return ServerInfo(
        version=version(),
        now=visit.calendar.now(),
        needs_setup=visit.calendar.joining.needs_setup(),
        sign_up=bool(proving_nodes(visit.site)),
        snapshot_limit_mib=visit.site.settings.snapshot_limit,
        me=get_me(visit) if visit.presented else None,
    )


@router.post("/session", openapi_extra=ANYONE)
def open_session(visit: Here, body: requests.Password, response: Response) -> NewSession:
    """Log in with a cookie, as a browser does."""
    with visit.attempt(body.name):
        return welcome(visit, response, visit.calendar.accounts.log_in(body.name, body.password))


@router.delete("/session", status_code=204, openapi_extra=MEMBERS)
def log_out(visit: Here, response: Response) -> None:
    """End the session, or revoke the token, that this request came with."""
    visit.calendar.accounts.log_out(visit.credential)
    sessions.set_cookie(visit, response, None)


@router.post("/login", status_code=201, response_model=NewToken, openapi_extra=ANYONE)
def log_in(visit: Here, body: requests.Login) -> Issued:
    """A new token for a name and a password, as `hive reserve login` gets one."""
    with visit.attempt(body.name):
        return visit.calendar.accounts.log_in(body.name, body.password, token_label=body.label)


@router.get("/me", openapi_extra=MEMBERS)
def get_me(visit: Here) -> Me:
    return Me.model_validate(visit.calendar.accounts.profile(visit.user))


@router.put("/me/password", status_code=204, openapi_extra=MEMBERS)
def change_password(visit: Here, body: requests.PasswordChange) -> None:
    """Your other sessions end. Your tokens stay."""
    with visit.attempt(visit.user):
        visit.calendar.accounts.change_password(visit.credential, body.current, body.new)


@router.get("/tokens", openapi_extra=MEMBERS)
def list_tokens(visit: Here, pager: Paged, user: str | None = None) -> Page[Token]:
    """Yours. An admin can name another `user`."""
    return pager.by_id(visit.calendar.accounts.tokens(visit.user, of=user))


@router.post("/tokens", status_code=201, response_model=NewToken, openapi_extra=MEMBERS)
def add_token(visit: Here, body: requests.TokenRequest) -> Issued:
    accounts = visit.calendar.accounts
    return accounts.add_token(visit.user, body.label, kind=body.kind, expires_at=body.expires_at)


@router.delete("/tokens/{token_id}", status_code=204, openapi_extra=OWNER_OR_ADMINS)
def revoke_token(visit: Here, token_id: int) -> None:
    visit.calendar.accounts.revoke_token(visit.user, token_id)


def welcome(visit: RequestContext, response: Response, session: Issued) -> NewSession:
    sessions.set_cookie(visit, response, session)
    me = Me.model_validate(visit.calendar.accounts.profile(session.user))
    return NewSession(**dict(me), session_key=sessions.key_of(session))
