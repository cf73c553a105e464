"""What the calendar remembers of its own past: the audit log, and what imports have brought."""

from datetime import datetime

import sqlalchemy as sa

from hive.reserve.domain.audit import AuditEntry
from hive.reserve.store.prepared import Prepared
from hive.reserve.store.session import LARGEST_ID, Session
from hive.reserve.store.tables.bookings import audit, imported

_ADD = Prepared(audit.insert())


class AuditLog:
    def __init__(self, session: Session) -> None:
        self._connection = session.connection
        self._now = session.now

    def add(self, user: str, action: str, subject: str, detail: str = "") -> None:
        entry = {"user_name": user, "action": action, "subject": subject, "detail": detail}
        _ADD.insert(self._connection, entry | {"at": self._now})

    def newest(
        self,
        limit: int,
        *,
        subject: str | None,
        actor: str | None,
        since: datetime | None,
        only_bookings: bool,
        before: int | None = None,
    ) -> list[AuditEntry]:
        """Oldest first."""
        query = audit.select().where(
            sa.true() if subject is None else audit.c.subject == subject,
            sa.true() if actor is None else audit.c.user_name == actor,
            sa.true() if since is None else audit.c.at >= since,
            sa.true() if before is None else audit.c.id < before,
            audit.c.subject.startswith("booking:") if only_bookings else sa.true(),
        )
        rows = self._connection.execute(
            query.order_by(audit.c.id.desc()).limit(min(limit, LARGEST_ID))
        )
        return [
            AuditEntry(id=number, at=at, user=user, action=action, subject=about, detail=detail)
            for number, at, user, action, about, detail in reversed(rows.all())
        ]

    def imported(self) -> set[tuple[str, str]]:
        """The kind and key of everything that was imported, even if it is gone since."""
        return {(kind, key) for kind, key in self._connection.execute(imported.select())}

    def mark_imported(self, kind: str, key: str) -> None:
        self._connection.execute(imported.insert(), {"kind": kind, "key": key})
