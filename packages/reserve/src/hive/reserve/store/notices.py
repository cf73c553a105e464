"""Notices wait here for the watcher, so one is sent only if what it tells of was committed."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, fields
from datetime import datetime, timedelta

import sqlalchemy as sa

from hive.reserve.domain.notices import Delivery, Kind, Notice, StoredNotice
from hive.reserve.store.session import LARGEST_ID, Row, Session, pack, unpack
from hive.reserve.store.tables.watcher import deliveries, notices

AT_ONCE = 200

_LAST_SENT = sa.select(sa.func.max(notices.c.at)).where(notices.c.key == sa.bindparam("key"))


class NoticeRecords:
    def __init__(self, session: Session) -> None:
        self._connection = session.connection
        self._now = session.now

    def send(self, notice: Notice, *, again_after: timedelta | None = None) -> bool:
        """Gives False if one with its key was sent before, and is not due again."""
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
        """Oldest first."""
        whose = sa.true() if user is None else notices.c.user_name == user
        older = sa.true() if before is None else notices.c.id < before
        query = notices.select().where(whose, older).order_by(notices.c.id.desc())
        return self._load(query.limit(min(limit, LARGEST_ID)))[::-1]

    def reassign(self, user: str, to: str) -> None:
        self._connection.execute(notices.update().filter_by(user_name=user).values(user_name=to))

    def unrouted(self) -> list[StoredNotice]:
        query = notices.select().where(notices.c.routed == sa.false()).order_by(notices.c.id)
        return self._load(query.limit(AT_ONCE))

    def route(self, notice_id: int, ways: Iterable[Delivery]) -> None:
        for way in ways:
            values = {name: value for name, value in asdict(way).items() if name != "id"}
            due_at = self._now if way.state == "waiting" else None
            self._connection.execute(
                deliveries.insert().values(notice_id=notice_id, due_at=due_at, **values)
            )
        self._connection.execute(notices.update().filter_by(id=notice_id).values(routed=True))

    def count(self, way: Delivery, kind: Kind, *, since: datetime) -> int:
        """How many of this kind have been let through to the same place."""
        recent = notices.c.routed == sa.true(), notices.c.at >= since, notices.c.kind == kind
        same = deliveries.c.channel == way.channel, deliveries.c.address == way.address
        let_through = sa.or_(deliveries.c.state != "failed", deliveries.c.tries > 0)
        query = sa.select(sa.func.count()).select_from(deliveries.join(notices))
        return self._connection.scalar(query.where(*recent, *same, let_through)) or 0

    def due_places(self) -> list[tuple[str, str]]:
        """The channel and address of each place for which something waits."""
        query = sa.select(deliveries.c.channel, deliveries.c.address).distinct()
        rows = self._connection.execute(query.where(deliveries.c.due_at <= self._now))
        return [(channel, address) for channel, address in rows]

    def next_for(self, channel: str, address: str) -> tuple[StoredNotice, Delivery] | None:
        query = deliveries.select().filter_by(channel=channel, address=address)
        due = query.where(deliveries.c.due_at <= self._now).order_by(deliveries.c.id).limit(1)
        if not (row := self._connection.execute(due).first()):
            return None
        return self._load(notices.select().filter_by(id=row.notice_id))[0], _delivery(row)

    def save(self, way: Delivery, *, again_after: timedelta | None = None) -> None:
        due_at = None if again_after is None else self._now + again_after
        values = {"state": way.state, "tries": way.tries, "error": way.error, "due_at": due_at}
        self._connection.execute(deliveries.update().filter_by(id=way.id).values(values))

    def forget_some(self, before: datetime) -> bool:
        old = sa.select(notices.c.id).where(notices.c.routed == sa.true(), notices.c.at < before)
        if ids := self._connection.scalars(old.limit(AT_ONCE)).all():
            self._connection.execute(deliveries.delete().where(deliveries.c.notice_id.in_(ids)))
            self._connection.execute(notices.delete().where(notices.c.id.in_(ids)))
        return bool(ids)

    def _load(self, query: sa.Executable) -> list[StoredNotice]:
        if not (rows := self._connection.execute(query).all()):
            return []
        ways = defaultdict(list)
        own = deliveries.select().where(deliveries.c.notice_id.in_([row.id for row in rows]))
        for way in self._connection.execute(own.order_by(deliveries.c.id)):
            ways[way.notice_id].append(_delivery(way))
        return [
            StoredNotice(
                id=r.id,
                at=r.at,
                routed=r.routed,
                notice=unpack(Notice, r.packed),
                deliveries=tuple(ways[r.id]),
            )
            for r in rows
        ]


def _delivery(row: Row) -> Delivery:
    return Delivery(**{field.name: getattr(row, field.name) for field in fields(Delivery)})
