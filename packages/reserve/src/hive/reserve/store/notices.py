"""The outbox of notices, which the watcher delivers.

A notice is stored in the transaction that it reports on, so it is sent only if that commits.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, fields
from datetime import datetime, timedelta

import sqlalchemy as sa

from hive.reserve.domain.notices import Delivery, Kind, Notice, StoredNotice
from hive.reserve.store.session import MAX_ID, Row, Session, pack, unpack
from hive.reserve.store.tables.watcher import deliveries, notices

BATCH_SIZE = 200

_LAST_SENT = sa.select(sa.func.max(notices.c.at)).where(notices.c.key == sa.bindparam("key"))


class NoticeRecords:
    """The stored notices and their deliveries."""

    def __init__(self, session: Session) -> None:
        self._connection = session.connection
        self._now = session.now

    def send(self, notice: Notice, *, again_after: timedelta | None = None) -> bool:
        """Queue a notice, and return whether it was queued.

        It is dropped if one with the same key was queued before, unless `again_after` has passed
        since.
        """
        last = self._connection.scalar(_LAST_SENT, {"key": notice.key})
        if last and (again_after is None or self._now < last + again_after):
            return False
        values = {"key": notice.key, "kind": notice.kind, "user_name": notice.user}
        self._connection.execute(
            notices.insert().values(at=self._now, routed=False, packed=pack(notice), **values)
        )
        return True

    def newest(
        self, limit: int, *, user: str | None, before: int | None = None
    ) -> list[StoredNotice]:
        """Return the newest `limit` notices with an id below `before`, oldest first."""
        of_user = sa.true() if user is None else notices.c.user_name == user
        older = sa.true() if before is None else notices.c.id < before
        query = notices.select().where(of_user, older).order_by(notices.c.id.desc())
        return self._load(query.limit(min(limit, MAX_ID)))[::-1]

    def reassign(self, user: str, to: str) -> None:
        """Move a user's notices to another name."""
        self._connection.execute(notices.update().filter_by(user_name=user).values(user_name=to))

    def unrouted(self) -> list[StoredNotice]:
        """Return a batch of the oldest notices whose deliveries have not been decided yet."""
        query = notices.select().where(notices.c.routed == sa.false()).order_by(notices.c.id)
        return self._load(query.limit(BATCH_SIZE))

    def route(self, notice_id: int, routes: Iterable[Delivery]) -> None:
        """Store a notice's deliveries, and mark the notice as routed."""
        for delivery in routes:
            values = {name: value for name, value in asdict(delivery).items() if name != "id"}
            due_at = self._now if delivery.state == "waiting" else None
            self._connection.execute(
                deliveries.insert().values(notice_id=notice_id, due_at=due_at, **values)
            )
        self._connection.execute(notices.update().filter_by(id=notice_id).values(routed=True))

    def count(self, delivery: Delivery, kind: Kind, *, since: datetime) -> int:
        """Return how many notices of this kind the rate limit has let through to an address."""
        recent = notices.c.routed == sa.true(), notices.c.at >= since, notices.c.kind == kind
        same = deliveries.c.channel == delivery.channel, deliveries.c.address == delivery.address
        admitted = sa.or_(deliveries.c.state != "failed", deliveries.c.tries > 0)
        query = sa.select(sa.func.count()).select_from(deliveries.join(notices))
        return self._connection.scalar(query.where(*recent, *same, admitted)) or 0

    def due_addresses(self) -> list[tuple[str, str]]:
        """Return each channel and address for which a delivery is due."""
        query = sa.select(deliveries.c.channel, deliveries.c.address).distinct()
        rows = self._connection.execute(query.where(deliveries.c.due_at <= self._now))
        return [(channel, address) for channel, address in rows]

    def next_for(self, channel: str, address: str) -> tuple[StoredNotice, Delivery] | None:
        """Return the oldest delivery that is due for an address, with its notice, or None."""
        query = deliveries.select().filter_by(channel=channel, address=address)
        due = query.where(deliveries.c.due_at <= self._now).order_by(deliveries.c.id).limit(1)
        if not (row := self._connection.execute(due).first()):
            return None
        return self._load(notices.select().filter_by(id=row.notice_id))[0], _delivery_from(row)

    def save(self, delivery: Delivery, *, again_after: timedelta | None = None) -> None:
        """Store the result of a delivery attempt. With `again_after`, schedule a retry."""
        due_at = None if again_after is None else self._now + again_after
        values = {
            "state": delivery.state,
            "tries": delivery.tries,
            "error": delivery.error,
            "due_at": due_at,
        }
        self._connection.execute(deliveries.update().filter_by(id=delivery.id).values(values))

    def delete_batch(self, before: datetime) -> bool:
        """Delete a batch of routed notices older than `before`, and return whether any was."""
        old = sa.select(notices.c.id).where(notices.c.routed == sa.true(), notices.c.at < before)
        if ids := self._connection.scalars(old.limit(BATCH_SIZE)).all():
            self._connection.execute(deliveries.delete().where(deliveries.c.notice_id.in_(ids)))
            self._connection.execute(notices.delete().where(notices.c.id.in_(ids)))
        return bool(ids)

    def _load(self, query: sa.Executable) -> list[StoredNotice]:
        if not (rows := self._connection.execute(query).all()):
            return []
        by_notice = defaultdict(list)
        delivery_query = deliveries.select().where(
            deliveries.c.notice_id.in_([row.id for row in rows])
        )
        for delivery_row in self._connection.execute(delivery_query.order_by(deliveries.c.id)):
            by_notice[delivery_row.notice_id].append(_delivery_from(delivery_row))
        return [
            StoredNotice(
                id=row.id,
                at=row.at,
                routed=row.routed,
                notice=unpack(Notice, row.packed),
                deliveries=tuple(by_notice[row.id]),
            )
            for row in rows
        ]


def _delivery_from(row: Row) -> Delivery:
    return Delivery(**{field.name: getattr(row, field.name) for field in fields(Delivery)})
