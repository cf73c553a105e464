"""The secrets by which a server knows its users. Only their digests are ever stored."""

import hashlib
import secrets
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
class Issued(Credential):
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
