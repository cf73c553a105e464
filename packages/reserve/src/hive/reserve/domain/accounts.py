"""Credentials, by which a server recognises its users, and the proof that signing up needs.

Only the digest of a credential's secret is ever stored.
"""

import hashlib
import secrets
import shlex
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

Kind = Literal["api", "feed", "session", "invitation", "setup"]

LIFETIMES: dict[Kind, timedelta] = {
    "session": timedelta(days=30),
    "invitation": timedelta(days=7),
    "setup": timedelta(days=7),
}


@dataclass(frozen=True, kw_only=True)
class Credential:
    """A stored token, session or one-time link, without its secret."""

    id: int
    kind: Kind
    user: str
    """The user whom it identifies. It is empty for the setup link."""
    label: str = ""
    """The token's label. For an invitation, the admin who made it.

    An invitation is valid only while that user is still an admin.
    """
    created_at: datetime
    expires_at: datetime | None = None
    last_used_at: datetime | None = None
    """When it was last used, to within a few minutes."""


@dataclass(frozen=True, kw_only=True)
class IssuedCredential(Credential):
    """A credential that has just been created, together with its secret."""

    secret: str
    """The secret. It is not stored, so it cannot be shown again."""


def link_to(url: str, kind: Kind, secret: str) -> str:
    """Return the web app's link that carries a secret.

    The secret follows `#`, which a browser does not send, so it reaches no log.
    """
    return f"{url}/#/{kind}/{secret}"


def new_secret() -> str:
    """Return a random secret, with a prefix by which scanners can find a leaked one."""
    return f"hive_{secrets.token_hex(24)}"


def digest_of(secret: str) -> str:
    """Return the digest under which a secret is stored.

    A secret has 192 random bits, so it does not need a slow hash.
    """
    return hashlib.sha256(secret.encode(errors="surrogatepass")).hexdigest()


PROOF_LIFETIME_MINUTES = 60
"""How long the link of a sign-up proof stays valid."""


@dataclass(frozen=True)
class SignupProof:
    """A symbolic link in /tmp, by which someone proves that they own a Unix account.

    Anyone can read a link, whatever the umask, and nobody can change its target. It holds only a
    digest of the secret, so those who see it cannot use it.
    """

    name: str
    secret: str

    @property
    def command(self) -> str:
        """The shell command with which the user creates the link."""
        return f"ln -s {shlex.quote(self._statement)} {self._path}"

    @property
    def removal(self) -> str:
        """The shell command that removes the link."""
        return f"rm -f {self._path}"

    @property
    def inspection(self) -> str:
        """The shell command with which the server reads the link, under its own login.

        It skips a link whose owner has no name, because `find` would print the uid as that name.
        """
        fresh_link = f"-maxdepth 0 -type l ! -nouser -mmin -{PROOF_LIFETIME_MINUTES}"
        return f"id -u; find {self._path} {fresh_link} -printf '%U\\n%u\\n%l'"

    def is_proven_by(self, output: str) -> bool:
        """Return whether the output of `inspection` proves that the user owns the account.

        Root cannot sign up, because it can create a link under any name. Nobody may claim the
        server's own account either.
        """
        match output.split("\n"):
            case [own_id, owner_id, self.name, self._statement]:
                return owner_id not in ("0", own_id)
        return False

    @property
    def _code(self) -> str:
        return digest_of(f"{self.name}\0{self.secret}")[:32]

    @property
    def _path(self) -> str:
        return f"/tmp/hive-signup-{self._code}"

    @property
    def _statement(self) -> str:
        """The link's target, worded to warn anyone who was talked into running the command."""
        return f"I am {self.name} and I am signing up to hive myself: {self._code}"
