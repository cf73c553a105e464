"""Making credentials, and recognising them."""

from dataclasses import asdict
from datetime import datetime

from hive.reserve.domain.accounts import LIFETIMES, Credential, Issued, Kind, digest_of, new_secret
from hive.reserve.domain.rules import User
from hive.reserve.store.database import Transaction


def issue(
    tx: Transaction, kind: Kind, user: str, *, label: str = "", expires_at: datetime | None = None
) -> Issued:
    secret = new_secret()
    end = tx.now + LIFETIMES[kind] if kind in LIFETIMES else expires_at
    draft = Credential(id=0, kind=kind, user=user, label=label, created_at=tx.now, expires_at=end)
    return Issued(**asdict(tx.credentials.add(draft, digest_of(secret))), secret=secret)


def recognised(tx: Transaction, kind: Kind, secret: str) -> Credential | None:
    found = tx.credentials.with_digest(digest_of(secret))
    return found if found and found.kind == kind else None


def known_user(tx: Transaction, name: str) -> User | None:
    return next((one for one in tx.rules.policy().rules.users if one.name == name), None)


def user_or_newcomer(tx: Transaction, name: str) -> User:
    return known_user(tx, name) or User(name=name, groups=tx.rules.policy().default_groups)
