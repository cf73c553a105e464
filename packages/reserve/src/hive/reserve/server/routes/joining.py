"""The setup link, invitations and sign-up."""

from fastapi import Response

from hive.core import RefusedError
from hive.reserve.api import requests
from hive.reserve.api.responses import Challenge, Invitation, NewInvitation, NewSession, Page
from hive.reserve.domain.accounts import Credential, Proof, link_to, new_secret
from hive.reserve.domain.validation import check_user_name
from hive.reserve.server import trust
from hive.reserve.server.gate import ADMINS, ANYONE, gated_router
from hive.reserve.server.paging import Paged
from hive.reserve.server.routes.account import welcome
from hive.reserve.server.visits import DefaultGroups, Here, Key, RequestContext, Version

router = gated_router("Joining")


@router.post("/setup", status_code=201, openapi_extra=ANYONE)
def set_up(visit: Here, body: requests.Setup, response: Response) -> NewSession:
    """Become the admin, with the token of the link that the server printed."""
    joining = visit.calendar.joining
    with visit.attempt():
        session = joining.set_up(body.token, body.name, body.password, email=body.email)
    return welcome(visit, response, session)


@router.get("/invitations", openapi_extra=ADMINS)
def list_invitations(visit: Here, pager: Paged) -> Page[Invitation]:
    """Those that are still open."""
    found = visit.calendar.joining.invitations(visit.user)
    return pager.by_id([_invitation(one) for one in found])


@router.post("/invitations", status_code=201, openapi_extra=ADMINS)
def invite(
    visit: Here,
    body: requests.UserBody,
    default_groups: DefaultGroups = True,
    version: Version = None,
    key: Key = None,
) -> NewInvitation:
    """A link, good for a week, whose holder becomes the user with this Unix name.

    A user who exists stays as they are, and the link sets a new password. `version` is the user's.
    """
    issued = visit.calendar.joining.invite(
        visit.user, body, default_groups=default_groups, version=version, key=key
    )
    link = link_to(visit.base_url, issued.kind, issued.secret)
    return NewInvitation(**dict(_invitation(issued)), token=issued.secret, link=link)


@router.post("/invitations/lookup", openapi_extra=ANYONE)
def look_up_invitation(visit: Here, body: requests.Link) -> Invitation:
    with visit.attempt():
        return _invitation(visit.calendar.joining.invitation(body.token))


@router.post("/join", status_code=201, openapi_extra=ANYONE)
def accept_invitation(visit: Here, body: requests.Acceptance, response: Response) -> NewSession:
    """The user's earlier sessions and tokens end."""
    with visit.attempt():
        return welcome(visit, response, visit.calendar.joining.accept(body.token, body.password))


@router.delete("/invitations/{invitation_id}", status_code=204, openapi_extra=ADMINS)
def withdraw_invitation(visit: Here, invitation_id: int) -> None:
    visit.calendar.joining.withdraw(visit.user, invitation_id)


@router.post("/signup-challenges", status_code=201, openapi_extra=ANYONE)
def begin_signup(visit: Here, body: requests.Signup) -> Challenge:
    """Run the command on a node under your Unix account, and confirm within an hour."""
    trust.require_sign_up(visit.site)
    proof = _proof(visit, body.name, new_secret())
    return Challenge(secret=proof.secret, command=proof.command)


@router.post("/signup", status_code=201, openapi_extra=ANYONE)
def confirm_signup(
    visit: Here, body: requests.SignupConfirmation, response: Response
) -> NewSession:
    with visit.attempt(body.name):
        node = trust.proving_node(visit.site, body.node)
        proof = _proof(visit, body.name, body.secret)
        session = visit.calendar.joining.sign_up(proof, node, body.password, email=body.email)
    return welcome(visit, response, session)


def _proof(visit: RequestContext, name: str, secret: str) -> Proof:
    check_user_name(name)
    if trust.is_the_servers(visit.site, name):
        raise RefusedError(f"{name} cannot sign up.", remedy="Ask an admin for an invitation.")
    return Proof(name, secret)


def _invitation(one: Credential) -> Invitation:
    return Invitation(id=one.id, name=one.user, expires_at=one.expires_at)
