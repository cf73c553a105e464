"""An account on a server: getting one, its password and tokens, and an admin's invitations.

Proving to a server that a Unix account on one of its nodes is mine.
"""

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
from hive.reserve.client.http.transport import Transport, own_version
from hive.reserve.domain.accounts import SignupProof
from hive.reserve.domain.errors import NotFoundError, ServerError
from hive.reserve.domain.rules import User


class HttpAccounts:
    def __init__(self, server: Transport) -> None:
        self._server = server
        self.url = server.url

    def server(self) -> ServerInfo:
        """It raises unless that is a server which this hive can talk to."""
        try:
            return self._server.get(ServerInfo, "server")
        except NotFoundError:
            raise ServerError(
                f"{self.url} does not have the API of this hive, {own_version()}.",
                remedy="Check the address's path, or install the server's version of hive.",
            ) from None

    def me(self) -> Me:
        return self._server.get(Me, "me")

    def log_in(self, name: str, password: str, *, label: str) -> str:
        """Gives a new token."""
        body = {"name": name, "password": password, "label": label}
        return self._server.call(NewToken, "POST", "login", body).secret

    def log_out(self) -> None:
        self._server.send("DELETE", "session")

    def set_up(self, token: str, name: str, password: str) -> None:
        self._server.send("POST", "setup", {"token": token, "name": name, "password": password})

    def invited(self, token: str) -> str:
        return self._server.call(Invitation, "POST", "invitations/lookup", {"token": token}).name

    def accept(self, token: str, password: str) -> None:
        self._server.send("POST", "join", {"token": token, "password": password})

    def begin_sign_up(self, name: str) -> SignupProof:
        """Its command is put together here. The one that the server suggests is never run."""
        return SignupProof(
            name, self._server.call(Challenge, "POST", "signup-challenges", {"name": name}).secret
        )

    def confirm_sign_up(
        self, proof: SignupProof, node: str, password: str, *, email: str | None
    ) -> None:
        where = {"name": proof.name, "secret": proof.secret, "node": node}
        self._server.send("POST", "signup", where | {"password": password, "email": email})

    def change_password(self, current: str, new: str) -> None:
        self._server.send("PUT", "me/password", {"current": current, "new": new})

    def tokens(self) -> list[Token]:
        return self._server.pages(Token, "tokens")

    def add_token(
        self,
        label: str,
        *,
        kind: Literal["api", "feed"] = "api",
        expires_at: datetime | None = None,
    ) -> NewToken:
        body = {"label": label, "kind": kind, "expires_at": expires_at}
        return self._server.call(NewToken, "POST", "tokens", body)

    def remove_token(self, token_id: int) -> None:
        self._server.send("DELETE", f"tokens/{token_id}")

    def invitations(self) -> list[Invitation]:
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
        user = User(name=name, role="admin" if admin else "user", email=email, groups=tuple(groups))
        return self._server.call(
            NewInvitation, "POST", "invitations", user, default_groups=default_groups
        )

    def withdraw(self, invitation_id: int) -> None:
        self._server.send("DELETE", f"invitations/{invitation_id}")


_PATIENCE = timedelta(seconds=30)


def sign_up(
    accounts: HttpAccounts, proof: SignupProof, node: Node, password: str, *, email: str | None
) -> None:
    stack = AsyncExitStack()
    try:
        connections = block(stack.enter_async_context(Connections()))
        connection = block(connections.to(node, login=proof.name))
        block(connection.run(proof.command, timeout=_PATIENCE, check=True))
        try:
            accounts.confirm_sign_up(proof, node.name, password, email=email)
        finally:
            with suppress(HiveError):
                block(connection.run(proof.removal, timeout=_PATIENCE))
    finally:
        block(stack.aclose())
