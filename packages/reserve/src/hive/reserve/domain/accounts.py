"""The secrets by which a server knows its users. Only their digests are ever stored.

How someone shows that a Unix account is theirs: by a symbolic link that the account owns.

Anyone can read a link, whatever the umask, and nobody can change what it says. It holds only a
digest of the secret, so those who see it in /tmp cannot use it.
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
    id: int
    kind: Kind
    user: str
    """Empty for the setup link."""
    label: str = ""
    """Of an invitation, the admin who made it. It is good only while they are one."""
    created_at: datetime
    expires_at: datetime | None = None
    last_used_at: datetime | None = None
    """To within a few minutes."""


@dataclass(frozen=True, kw_only=True)
class IssuedCredential(Credential):
    secret: str
    """It is shown this once."""


def link_to(url: str, kind: Kind, secret: str) -> str:
    """A browser does not send what follows `#`, so no log gets the secret."""
    return f"{url}/#/{kind}/{secret}"


def new_secret() -> str:
    """Its prefix lets scanners find one that has leaked."""
    return f"hive_{secrets.token_hex(24)}"


def digest_of(secret: str) -> str:
    """192 random bits need no slow hash."""
    return hashlib.sha256(secret.encode(errors="surrogatepass")).hexdigest()


LASTS_MINUTES = 60


@dataclass(frozen=True)
class SignupProof:
    name: str
    secret: str

    @property
    def command(self) -> str:
        """What its user runs."""
        return f"ln -s {shlex.quote(self._statement)} {self._path}"

    @property
    def removal(self) -> str:
        return f"rm -f {self._path}"

    @property
    def inspection(self) -> str:
        """What the server runs, under its own login. To find, a uid with no name is its name."""
        fresh_link = f"-maxdepth 0 -type l ! -nouser -mmin -{LASTS_MINUTES}"
        return f"id -u; find {self._path} {fresh_link} -printf '%U\\n%u\\n%l'"

    def is_shown_by(self, output: str) -> bool:
        """Root can make a link in any name, and the server's own account is nobody's to claim."""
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
        """It warns someone who was talked into running another's command."""
        return f"I am {self.name} and I am signing up to hive myself: {self._code}"
