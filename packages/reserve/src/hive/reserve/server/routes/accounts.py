"""The routes for accounts: logins, passwords, tokens, the setup link, invitations and sign-up."""

from functools import cache
from importlib import metadata

from fastapi import Response

from hive.core import InputError, Node, RefusedError
from hive.reserve.api import REVISION, requests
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
from hive.reserve.server.auth import (
    ADMINS,
    ANYONE,
    MEMBERS,
    OWNER_OR_ADMINS,
    authorized_router,
    session_key_of,
    set_cookie,
)
from hive.reserve.server.context import (
    AppState,
    Context,
    DefaultGroups,
    Key,
    Paged,
    RequestContext,
    Version,
)
from hive.reserve.settings import current_user
from hive.reserve.watcher.access import node_ids

router = authorized_router("Account")


@cache
def version() -> str:
    """Return the installed version of hivectl-reserve."""
    return metadata.version("hivectl-reserve")


@router.get("/server", openapi_extra=ANYONE)
def describe_server(context: Context) -> ServerInfo:
    """Get the server's version and clock, and find out who you are.

    `me` is null unless you are logged in.
    """
    return ServerInfo(
        version=version(),
        api_revision=REVISION,
        now=context.calendar.now(),
        needs_setup=context.calendar.accounts.needs_setup(),
        sign_up=bool(_signup_nodes(context.app_state)),
        snapshot_limit_mib=context.app_state.settings.snapshot_limit,
        me=get_me(context) if context.presented else None,
    )


@router.post("/session", openapi_extra=ANYONE)
def open_session(context: Context, body: requests.Password, response: Response) -> NewSession:
    """Log in with a cookie, as a browser does."""
    with context.attempt(body.name):
        return _start_session(
            context, response, context.calendar.accounts.log_in(body.name, body.password)
        )


@router.delete("/session", status_code=204, openapi_extra=MEMBERS)
def log_out(context: Context, response: Response) -> None:
    """End the session, or revoke the token, that this request came with."""
    context.calendar.accounts.log_out(context.credential)
    set_cookie(context, response, None)


@router.post("/login", status_code=201, response_model=NewToken, openapi_extra=ANYONE)
def log_in(context: Context, body: requests.Login) -> IssuedCredential:
    """Exchange a name and a password for a new token, as `hive reserve login` does."""
    with context.attempt(body.name):
        return context.calendar.accounts.log_in(body.name, body.password, token_label=body.label)


@router.get("/me", openapi_extra=MEMBERS)
def get_me(context: Context) -> Me:
    """Get your name, role, mail address and groups."""
    return Me.model_validate(context.calendar.accounts.profile(context.user))


@router.put("/me/password", status_code=204, openapi_extra=MEMBERS)
def change_password(context: Context, body: requests.PasswordChange) -> None:
    """Change your password.

    Your other sessions end, but your tokens remain valid.
    """
    with context.attempt(context.user):
        context.calendar.accounts.change_password(context.credential, body.current, body.new)


@router.get("/tokens", openapi_extra=MEMBERS)
def list_tokens(context: Context, pager: Paged, user: str | None = None) -> Page[Token]:
    """List your tokens.

    An admin can name another `user`.
    """
    return pager.by_id(context.calendar.accounts.tokens(context.user, of=user))


@router.post("/tokens", status_code=201, response_model=NewToken, openapi_extra=MEMBERS)
def add_token(context: Context, body: requests.TokenRequest) -> IssuedCredential:
    """Create a token for the API or for a calendar feed."""
    accounts = context.calendar.accounts
    return accounts.add_token(context.user, body.label, kind=body.kind, expires_at=body.expires_at)


@router.delete("/tokens/{token_id}", status_code=204, openapi_extra=OWNER_OR_ADMINS)
def revoke_token(context: Context, token_id: int) -> None:
    """Revoke a token, which stops working at once."""
    context.calendar.accounts.revoke_token(context.user, token_id)


def _start_session(
    context: RequestContext, response: Response, session: IssuedCredential
) -> NewSession:
    set_cookie(context, response, session)
    me = Me.model_validate(context.calendar.accounts.profile(session.user))
    return NewSession(**dict(me), session_key=session_key_of(session))


@router.post("/setup", status_code=201, openapi_extra=ANYONE)
def set_up(context: Context, body: requests.Setup, response: Response) -> NewSession:
    """Become the admin, with the token of the link that the server printed."""
    with context.attempt():
        session = context.calendar.accounts.set_up(
            body.token, body.name, body.password, email=body.email
        )
    return _start_session(context, response, session)


@router.get("/invitations", openapi_extra=ADMINS)
def list_invitations(context: Context, pager: Paged) -> Page[Invitation]:
    """List the invitations that are still open."""
    invitations = context.calendar.accounts.invitations(context.user)
    return pager.by_id(list(map(_invitation, invitations)))


@router.post("/invitations", status_code=201, openapi_extra=ADMINS)
def invite(
    context: Context,
    body: requests.UserBody,
    default_groups: DefaultGroups = True,
    version: Version = None,
    key: Key = None,
) -> NewInvitation:
    """Create a link whose holder becomes the user with this Unix name.

    The link is valid for a week. An existing user stays unchanged, and the link sets a new
    password. `version` refers to the user's version.
    """
    issued = context.calendar.accounts.invite(
        context.user, body, default_groups=default_groups, version=version, key=key
    )
    link = link_to(context.base_url, issued.kind, issued.secret)
    return NewInvitation(**dict(_invitation(issued)), token=issued.secret, link=link)


@router.post("/invitations/lookup", openapi_extra=ANYONE)
def look_up_invitation(context: Context, body: requests.Link) -> Invitation:
    """Find out whom an invitation is for, without using it up."""
    with context.attempt():
        return _invitation(context.calendar.accounts.invitation(body.token))


@router.post("/join", status_code=201, openapi_extra=ANYONE)
def accept_invitation(
    context: Context, body: requests.Acceptance, response: Response
) -> NewSession:
    """Accept an invitation, set a password and log in.

    The user's earlier sessions and tokens end.
    """
    with context.attempt():
        return _start_session(
            context, response, context.calendar.accounts.accept(body.token, body.password)
        )


@router.delete("/invitations/{invitation_id}", status_code=204, openapi_extra=ADMINS)
def withdraw_invitation(context: Context, invitation_id: int) -> None:
    """Withdraw an invitation, so that its link stops working."""
    context.calendar.accounts.withdraw(context.user, invitation_id)


@router.post("/signup-challenges", status_code=201, openapi_extra=ANYONE)
def begin_signup(context: Context, body: requests.Signup) -> Challenge:
    """Get a command that proves that a Unix account is yours.

    Run it on a node under that account, and confirm the sign-up within an hour.
    """
    _require_sign_up(context.app_state)
    proof = _proof(context, body.name, new_secret())
    return Challenge(secret=proof.secret, command=proof.command)


@router.post("/signup", status_code=201, openapi_extra=ANYONE)
def confirm_signup(
    context: Context, body: requests.SignupConfirmation, response: Response
) -> NewSession:
    """Create your account and log in, once you have run the sign-up command."""
    with context.attempt(body.name):
        node = _signup_node(context.app_state, body.node)
        proof = _proof(context, body.name, body.secret)
        session = context.calendar.accounts.sign_up(proof, node, body.password, email=body.email)
    return _start_session(context, response, session)


def _proof(context: RequestContext, name: str, secret: str) -> SignupProof:
    check_user_name(name)
    if _is_server_login(context.app_state, name):
        raise RefusedError(f"{name} cannot sign up.", remedy="Ask an admin for an invitation.")
    return SignupProof(name, secret)


def _invitation(credential: Credential) -> Invitation:
    return Invitation(id=credential.id, name=credential.user, expires_at=credential.expires_at)


def _signup_nodes(app_state: AppState) -> list[Node]:
    """Return the nodes on which a user can prove their account.

    Nodes with a shared login are left out, since such a login usually comes with sudo.
    """
    inventory, settings = app_state.calendar.nodes.inventory(current_user()), app_state.settings
    chosen = node_ids(settings.serve.sign_up, inventory)
    chosen -= node_ids(settings.access.shared_login, inventory)
    return [node for node in inventory if node.id in chosen and not node.shared_login]


def _require_sign_up(app_state: AppState) -> list[Node]:
    if not (nodes := _signup_nodes(app_state)):
        raise RefusedError("This server has no sign-up.", remedy="Ask an admin for an invitation.")
    return nodes


def _signup_node(app_state: AppState, name: str | None) -> Node:
    """Return the sign-up node with this name. The error lists no nodes, since anyone may ask."""
    nodes = _require_sign_up(app_state)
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


def _is_server_login(app_state: AppState, name: str) -> bool:
    """Return whether a user of this name could run jobs under the server's own login."""
    own = current_user()
    return name == own or any(node.user == name for node in app_state.calendar.nodes.inventory(own))
