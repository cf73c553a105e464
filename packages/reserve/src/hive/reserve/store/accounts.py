"""Storage of credentials. An expired credential is treated as if it did not exist."""

from dataclasses import replace
from typing import cast

import sqlalchemy as sa

from hive.reserve.domain.accounts import Credential, Kind
from hive.reserve.store.session import MAX_ID, Row, Session
from hive.reserve.store.tables.accounts import credentials
from hive.reserve.store.tables.bookings import Moment

_NOW = sa.bindparam("now", type_=Moment)
_VALID = credentials.select().where(
    sa.or_(credentials.c.expires_at.is_(None), credentials.c.expires_at > _NOW)
)
_BY_DIGEST = _VALID.where(credentials.c.digest == sa.bindparam("digest"))


class CredentialRecords:
    """The stored tokens, sessions and one-time links."""

    def __init__(self, session: Session) -> None:
        self._connection = session.connection
        self._now = session.now

    def add(self, draft: Credential, digest: str) -> Credential:
        """Store a credential and return it with its new id. Expired ones are deleted first."""
        self._connection.execute(credentials.delete().where(credentials.c.expires_at <= self._now))
        insert = credentials.insert().values(
            digest=digest,
            kind=draft.kind,
            user_name=draft.user,
            label=draft.label,
            created_at=draft.created_at,
            expires_at=draft.expires_at,
        )
        key = cast(tuple[int], self._connection.execute(insert).inserted_primary_key)
        return replace(draft, id=key[0])

    def with_digest(self, digest: str) -> Credential | None:
        """Return the valid credential whose secret has this digest, if there is one."""
        return next(iter(self._load(_BY_DIGEST, digest=digest)), None)

    def get(self, number: int) -> Credential | None:
        """Return the valid credential with this id, if there is one."""
        if not 0 < number <= MAX_ID:
            return None
        return next(iter(self._load(_VALID.where(credentials.c.id == number))), None)

    def find(self, *kinds: Kind, user: str | None = None) -> list[Credential]:
        """Return the valid credentials of these kinds, of one user or of all, oldest first."""
        of_user = sa.true() if user is None else credentials.c.user_name == user
        query = _VALID.where(credentials.c.kind.in_(kinds), of_user)
        return self._load(query.order_by(credentials.c.id))

    def mark_used(self, credential: Credential) -> None:
        """Record that the credential was used just now."""
        update = credentials.update().where(credentials.c.id == credential.id)
        self._connection.execute(update.values(last_used_at=self._now))

    def remove(self, *revoked: Credential) -> None:
        """Delete these credentials, so that their secrets stop working."""
        ids = [credential.id for credential in revoked]
        self._connection.execute(credentials.delete().where(credentials.c.id.in_(ids)))

    def remove_all_of(self, user: str) -> None:
        """Delete a user's credentials, and the invitations that they have made."""
        made = sa.and_(credentials.c.kind == "invitation", credentials.c.label == user)
        own = credentials.c.user_name == user
        self._connection.execute(credentials.delete().where(sa.or_(own, made)))

    def _load(self, query: sa.Executable, **values: str) -> list[Credential]:
        rows = self._connection.execute(query, {"now": self._now, **values})
        return [_credential_from(row) for row in rows]


def _credential_from(row: Row) -> Credential:
    return Credential(
        id=row.id,
        kind=row.kind,
        user=row.user_name,
        label=row.label,
        created_at=row.created_at,
        expires_at=row.expires_at,
        last_used_at=row.last_used_at,
    )
