"""The requests to a server for accounts: logins, passwords, tokens, invitations and sign-up."""

from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from datetime import datetime, timedelta
from typing import Literal

from hive.core import Connections, HiveError, Node, block
from hive.reserve.api.responses import (
    Challenge,
    Invitation,
    Me,
    NewInvitation,
    NewToken,
    ServerInfo,
    Token,
)
from hive.reserve.client.http.transport import Transport
from hive.reserve.domain.accounts import SignupProof
from hive.reserve.domain.rules import User


class HttpAccounts:
    """Manages the caller's account on a server, and an admin's invitations."""

    def __init__(self, server: Transport) -> None:
        self._server = server
        self.url = server.url

    def server(self) -> ServerInfo:
        """Describe the server, or raise `ServerError` if this hive cannot work with it."""
        return self._server.server_info()

    def me(self) -> Me:
        """Return the account that the token belongs to."""
        return self._server.get(Me, "me")

    def log_in(self, name: str, password: str, *, label: str) -> str:
        """Exchange a name and a password for the secret of a new token."""
        body = {"name": name, "password": password, "label": label}
        return self._server.call(NewToken, "POST", "login", body).secret

    def log_out(self) -> None:
        """Revoke the token that this client sends."""
        self._server.send("DELETE", "session")

    def set_up(self, token: str, name: str, password: str) -> None:
        """Create the first admin, with the token of the setup link."""
        self._server.send("POST", "setup", {"token": token, "name": name, "password": password})

    def invited(self, token: str) -> str:
        """Return the name of the user whom an invitation is for."""
        return self._server.call(Invitation, "POST", "invitations/lookup", {"token": token}).name

    def accept(self, token: str, password: str) -> None:
        """Accept an invitation, and set the account's password."""
        self._server.send("POST", "join", {"token": token, "password": password})

    def begin_sign_up(self, name: str) -> SignupProof:
        """Ask for a sign-up secret, and return the proof to leave on a node.

        The proof builds its own command. The command that the server suggests is never run.
        """
        return SignupProof(
            name, self._server.call(Challenge, "POST", "signup-challenges", {"name": name}).secret
        )

    def confirm_sign_up(
        self, proof: SignupProof, node: str, password: str, *, email: str | None
    ) -> None:
        """Have the server check the proof on a node, and create the account."""
        proof_keys = {"name": proof.name, "secret": proof.secret, "node": node}
        self._server.send("POST", "signup", proof_keys | {"password": password, "email": email})

    def change_password(self, current: str, new: str) -> None:
        """Replace the caller's password, which ends their browser sessions."""
        self._server.send("PUT", "me/password", {"current": current, "new": new})

    def tokens(self) -> list[Token]:
        """Return the caller's tokens, without their secrets."""
        return self._server.pages(Token, "tokens")

    def add_token(
        self,
        label: str,
        *,
        kind: Literal["api", "feed"] = "api",
        expires_at: datetime | None = None,
    ) -> NewToken:
        """Create a token, and return it with its secret."""
        body = {"label": label, "kind": kind, "expires_at": expires_at}
        return self._server.call(NewToken, "POST", "tokens", body)

    def remove_token(self, token_id: int) -> None:
        """Revoke a token, which stops working at once."""
        self._server.send("DELETE", f"tokens/{token_id}")

    def invitations(self) -> list[Invitation]:
        """Return the invitations that are still open."""
        return self._server.pages(Invitation, "invitations")

    def invite(
        self,
        name: str,
        *,
        admin: bool,
        email: str | None,
        groups: Sequence[str],
        default_groups: bool = True,
    ) -> NewInvitation:
        """Create a link whose holder becomes the user with this Unix name."""
        user = User(name=name, role="admin" if admin else "user", email=email, groups=tuple(groups))
        return self._server.call(
            NewInvitation, "POST", "invitations", user, default_groups=default_groups
        )

    def withdraw(self, invitation_id: int) -> None:
        """Withdraw an invitation, so that its link stops working."""
        self._server.send("DELETE", f"invitations/{invitation_id}")


_PROOF_TIMEOUT = timedelta(seconds=30)


def sign_up(
    accounts: HttpAccounts, proof: SignupProof, node: Node, password: str, *, email: str | None
) -> None:
    """Leave the proof on a node over SSH, have the server confirm it, and remove it again."""
    stack = AsyncExitStack()
    try:
        connections = block(stack.enter_async_context(Connections()))
        connection = block(connections.to(node, login=proof.name))
        block(connection.run(proof.command, timeout=_PROOF_TIMEOUT, check=True))
        try:
            accounts.confirm_sign_up(proof, node.name, password, email=email)
        finally:
            with suppress(HiveError):
                block(connection.run(proof.removal, timeout=_PROOF_TIMEOUT))
    finally:
        block(stack.aclose())
