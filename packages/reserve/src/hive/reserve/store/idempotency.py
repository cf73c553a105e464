"""Storage of idempotency keys, which record for a day what each call created."""

import json
from datetime import timedelta

import sqlalchemy as sa

from hive.reserve.domain.spans import tick
from hive.reserve.store.session import PreparedStatement, Session
from hive.reserve.store.tables.accounts import receipts

KEPT_FOR = timedelta(days=1)

_SWEEP_EVERY = 256
_ADD = PreparedStatement(receipts.insert())
_FIND = PreparedStatement(
    sa.select(receipts.c.fingerprint, receipts.c.ids).where(
        receipts.c.user_name == sa.bindparam("user"),
        receipts.c.key == sa.bindparam("key"),
        receipts.c.at > sa.bindparam("since"),
    )
)


class IdempotencyRecords:
    """The idempotency keys of recent calls, by which a retry is recognised."""

    def __init__(self, session: Session) -> None:
        self._connection = session.connection
        self._now = session.now

    def find(self, user: str, key: str) -> tuple[str, list[int]] | None:
        """Return the fingerprint of the call with this key and the ids that it created, or None."""
        values = {"user": user, "key": key, "since": tick(self._now - KEPT_FOR)}
        rows = _FIND.run(self._connection, values)
        return next(((fingerprint, json.loads(ids)) for fingerprint, ids in rows), None)

    def add(self, user: str, key: str, fingerprint: str, ids: list[int]) -> None:
        """Record a call and the ids that it created. Now and then, delete expired keys too."""
        row = {"user_name": user, "key": key, "fingerprint": fingerprint, "ids": json.dumps(ids)}
        if _ADD.insert(self._connection, row | {"at": self._now}) % _SWEEP_EVERY == 0:
            self.forget_expired()

    def forget_expired(self) -> None:
        """Delete the keys that are older than `KEPT_FOR`."""
        self._connection.execute(receipts.delete().where(receipts.c.at <= self._now - KEPT_FOR))

    def forget_all_of(self, user: str) -> None:
        """Delete all of a user's keys, expired or not."""
        self._connection.execute(receipts.delete().filter_by(user_name=user))
