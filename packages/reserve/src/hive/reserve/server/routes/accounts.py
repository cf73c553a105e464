"""The routes for accounts: logins, passwords, tokens, the setup link, invitations and sign-up."""

from functools import cache
from importlib import metadata

from fastapi import Response

from hive.core import InputError, Node, RefusedError
from hive.reserve.api import requests
from hive.reserve.api.responses import (
    Challenge,
    Invitation,
    Me,
    NewInvitation,
    NewSession,
    NewToken,
    Page,
    ServerInfo,
    Token,
)
from hive.reserve.domain.accounts import (
    Credential,
    IssuedCredential,
    SignupProof,
    link_to,
    new_secret,
)
from hive.reserve.domain.validation import check_user_name
from hive.reserve.server import sessions
from hive.reserve.server.auth import ADMINS, ANYONE, MEMBERS, OWNER_OR_ADMINS, authorized_router
from hive.reserve.server.context import (
    AppState,
    Context,
    DefaultGroups,
    Key,
    RequestContext,
    Version,
)
from hive.reserve.server.pagination import Paged
from hive.reserve.settings import current_user
from hive.reserve.watcher.access import node_ids

router = authorized_router("Account")


@cache
def version() -> str:
    return metadata.version("hivectl-reserve")


@router.get("/server", openapi_extra=ANYONE)
def describe_server(context: Context) -> ServerInfo:
    """`me` is null unless you are logged in."""
    return ServerInfo(
        version=version(),
        now=context.calendar.now(),
        needs_setup=context.calendar.accounts.needs_setup(),
        sign_up=bool(proving_nodes(context.app_state)),
        snapshot_limit_mib=context.app_state.settings.snapshot_limit,
        me=get_me(context) if context.presented else None,
    )


@router.post("/session", openapi_extra=ANYONE)
def open_session(context: Context, body: requests.Password, response: Response) -> NewSession:
    """Log in with a cookie, as a browser does."""
    with context.attempt(body.name):
        return welcome(
            context, response, context.calendar.accounts.log_in(body.name, body.password)
        )


@router.delete("/session", status_code=204, openapi_extra=MEMBERS)
def log_out(context: Context, response: Response) -> None:
    """End the session, or revoke the token, that this request came with."""
    context.calendar.accounts.log_out(context.credential)
    sessions.set_cookie(context, response, None)


@router.post("/login", status_code=201, response_model=NewToken, openapi_extra=ANYONE)
def log_in(context: Context, body: requests.Login) -> IssuedCredential:
    """A new token for a name and a password, as `hive reserve login` gets one."""
    with context.attempt(body.name):
        return context.calendar.accounts.log_in(body.name, body.password, token_label=body.label)


@router.get("/me", openapi_extra=MEMBERS)
def get_me(context: Context) -> Me:
    return Me.model_validate(context.calendar.accounts.profile(context.user))


@router.put("/me/password", status_code=204, openapi_extra=MEMBERS)
def change_password(context: Context, body: requests.PasswordChange) -> None:
    """Your other sessions end. Your tokens stay."""
    with context.attempt(context.user):
        context.calendar.accounts.change_password(context.credential, body.current, body.new)


@router.get("/tokens", openapi_extra=MEMBERS)
def list_tokens(context: Context, pager: Paged, user: str | None = None) -> Page[Token]:
    """Yours. An admin can name another `user`."""
    return pager.by_id(context.calendar.accounts.tokens(context.user, of=user))


@router.post("/tokens", status_code=201, response_model=NewToken, openapi_extra=MEMBERS)
def add_token(context: Context, body: requests.TokenRequest) -> IssuedCredential:
    accounts = context.calendar.accounts
    return accounts.add_token(context.user, body.label, kind=body.kind, expires_at=body.expires_at)


@router.delete("/tokens/{token_id}", status_code=204, openapi_extra=OWNER_OR_ADMINS)
def revoke_token(context: Context, token_id: int) -> None:
    context.calendar.accounts.revoke_token(context.user, token_id)


def welcome(context: RequestContext, response: Response, session: IssuedCredential) -> NewSession:
    sessions.set_cookie(context, response, session)
    me = Me.model_validate(context.calendar.accounts.profile(session.user))
    return NewSession(**dict(me), session_key=sessions.key_of(session))


@router.post("/setup", status_code=201, openapi_extra=ANYONE)
def set_up(context: Context, body: requests.Setup, response: Response) -> NewSession:
    """Become the admin, with the token of the link that the server printed."""
    with context.attempt():
        session = context.calendar.accounts.set_up(
            body.token, body.name, body.password, email=body.email
        )
    return welcome(context, response, session)


@router.get("/invitations", openapi_extra=ADMINS)
def list_invitations(context: Context, pager: Paged) -> Page[Invitation]:
    """Those that are still open."""
    found = context.calendar.accounts.invitations(context.user)
    return pager.by_id([_invitation(one) for one in found])


@router.post("/invitations", status_code=201, openapi_extra=ADMINS)
def invite(
    context: Context,
    body: requests.UserBody,
    default_groups: DefaultGroups = True,
    version: Version = None,
    key: Key = None,
) -> NewInvitation:
    """A link, good for a week, whose holder becomes the user with this Unix name.

    A user who exists stays as they are, and the link sets a new password. `version` is the user's.
    """
    issued = context.calendar.accounts.invite(
        context.user, body, default_groups=default_groups, version=version, key=key
    )
    link = link_to(context.base_url, issued.kind, issued.secret)
    return NewInvitation(**dict(_invitation(issued)), token=issued.secret, link=link)


@router.post("/invitations/lookup", openapi_extra=ANYONE)
def look_up_invitation(context: Context, body: requests.Link) -> Invitation:
    with context.attempt():
        return _invitation(context.calendar.accounts.invitation(body.token))


@router.post("/join", status_code=201, openapi_extra=ANYONE)
def accept_invitation(
    context: Context, body: requests.Acceptance, response: Response
) -> NewSession:
    """The user's earlier sessions and tokens end."""
    with context.attempt():
        return welcome(
            context, response, context.calendar.accounts.accept(body.token, body.password)
        )


@router.delete("/invitations/{invitation_id}", status_code=204, openapi_extra=ADMINS)
def withdraw_invitation(context: Context, invitation_id: int) -> None:
    context.calendar.accounts.withdraw(context.user, invitation_id)


@router.post("/signup-challenges", status_code=201, openapi_extra=ANYONE)
def begin_signup(context: Context, body: requests.Signup) -> Challenge:
    """Run the command on a node under your Unix account, and confirm within an hour."""
    require_sign_up(context.app_state)
    proof = _proof(context, body.name, new_secret())
    return Challenge(secret=proof.secret, command=proof.command)


@router.post("/signup", status_code=201, openapi_extra=ANYONE)
def confirm_signup(
    context: Context, body: requests.SignupConfirmation, response: Response
) -> NewSession:
    with context.attempt(body.name):
        node = proving_node(context.app_state, body.node)
        proof = _proof(context, body.name, body.secret)
        session = context.calendar.accounts.sign_up(proof, node, body.password, email=body.email)
    return welcome(context, response, session)


def _proof(context: RequestContext, name: str, secret: str) -> SignupProof:
    check_user_name(name)
    if is_the_servers(context.app_state, name):
        raise RefusedError(f"{name} cannot sign up.", remedy="Ask an admin for an invitation.")
    return SignupProof(name, secret)


def _invitation(one: Credential) -> Invitation:
    return Invitation(id=one.id, name=one.user, expires_at=one.expires_at)


def proving_nodes(app_state: AppState) -> list[Node]:
    """Not where a login is shared, which mostly comes with sudo."""
    inventory, settings = app_state.calendar.nodes.inventory(current_user()), app_state.settings
    chosen = node_ids(settings.serve.sign_up, inventory)
    chosen -= node_ids(settings.access.shared_login, inventory)
    return [node for node in inventory if node.id in chosen and not node.shared_login]


def require_sign_up(app_state: AppState) -> list[Node]:
    if not (nodes := proving_nodes(app_state)):
        raise RefusedError("This server has no sign-up.", remedy="Ask an admin for an invitation.")
    return nodes


def proving_node(app_state: AppState, name: str | None) -> Node:
    """The error names no node, since anyone may ask."""
    nodes = require_sign_up(app_state)
    if not name and len(nodes) == 1:
        return nodes[0]
    wanted = (name or "").strip().lower()
    for node in nodes:
        if wanted in (node.name.lower(), (node.address or node.name).lower()):
            return node
    raise InputError(
        f"No node named {wanted[:80]!r} takes sign-ups." if wanted else "The node is missing.",
        remedy="Name the one on which you ran the command, as the team's inventory does.",
    )


def is_the_servers(app_state: AppState, name: str) -> bool:
    """Whoever had such a name could run jobs under the server's own login."""
    own = current_user()
    return name == own or any(node.user == name for node in app_state.calendar.nodes.inventory(own))
