"""The records that reports read: the nodes' history, GPU usage, and the audit log."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime

import sqlalchemy as sa

from hive.reserve.domain.history import STEPS, THINNINGS, Sample, Thinning, as_read, thinned
from hive.reserve.domain.reports import (
    QUARTER,
    USAGE_STEPS,
    USAGE_THINNINGS,
    AuditEntry,
    Record,
    UsageKey,
    UsageTotals,
)
from hive.reserve.domain.spans import HOUR, Span, moment, tick
from hive.reserve.store.session import (
    LARGEST_ID,
    PreparedStatement,
    Row,
    Session,
    pack,
    unpack,
    upsert,
)
from hive.reserve.store.tables.bookings import audit, devices, holds, imported
from hive.reserve.store.tables.watcher import samples, usage

NODES_AT_ONCE = 32
_TIMES = ("used", "idle", "unbooked", "priced")


@dataclass(frozen=True, kw_only=True)
class Merge:
    """Worked out by a reader, so that the writer has little left to do."""

    replaces: sa.ColumnElement[bool]
    rows: list[dict[str, object]]


class History:
    def __init__(self, session: Session) -> None:
        self._connection = session.connection
        self._now = tick(session.now)

    def add(self, by_node: Mapping[str, Sample]) -> None:
        if rows := [_row(node_id, 0, sample) for node_id, sample in by_node.items()]:
            self._connection.execute(upsert(self._connection, samples), rows)

    def of(self, node_id: str, within: Span) -> list[Sample]:
        """Those that overlap the span, in no order."""
        start, end = within
        overlap = (sa.and_(samples.c.step == s, samples.c.at > start - max(s, 1)) for s in STEPS)
        query = samples.select().where(
            samples.c.node_id == node_id, sa.or_(*overlap), samples.c.at < end
        )
        return [_sample(row) for row in self._connection.execute(query)]

    def next_merge(self) -> Merge | None:
        """Of the oldest period that is due, for some of the nodes."""
        for thinning in THINNINGS:
            if (start := _due(self._connection, samples, thinning, self._now)) is not None:
                return self._merge(thinning, start)
        return None

    def apply(self, merge: Merge) -> None:
        self._connection.execute(samples.delete().where(merge.replaces))
        self._connection.execute(upsert(self._connection, samples), merge.rows)

    def forget_some(self, before: int) -> bool:
        """Gives whether there was anything that old."""
        return any(_forget(self._connection, samples, step, before) for step in STEPS)

    def _merge(self, thinning: Thinning, start: int) -> Merge:
        end = start + thinning.into
        period = sa.and_(samples.c.step == thinning.step, samples.c.at.between(start, end - 1))
        some = sa.select(samples.c.node_id).where(period).distinct().limit(NODES_AT_ONCE)
        replaces = sa.and_(period, samples.c.node_id.in_(self._connection.scalars(some).all()))
        by_node = defaultdict(list)
        for row in self._connection.execute(samples.select().where(replaces)):
            by_node[row.node_id].append(_sample(row))
        rows = [
            _row(node_id, thinning.into, replace(thinned(own, thinning.into)[0], at=moment(start)))
            for node_id, own in by_node.items()
        ]
        return Merge(replaces=replaces, rows=rows)


class UsageRecords:
    def __init__(self, session: Session) -> None:
        self._connection = session.connection
        self._now = tick(session.now)

    def add(self, tallies: Mapping[UsageKey, UsageTotals], *, at: int, step: int = QUARTER) -> None:
        """Add to the records of this length that include the moment `at`."""
        rows = [
            {"step": step, "at": at - at % step}
            | {"user_name": party.user, "node_id": party.node_id, "simulated": party.simulated}
            | {"used": tally.used, "idle": tally.idle, "unbooked": tally.unbooked}
            | {"priced": tally.priced, "cost": tally.cost}
            for party, tally in tallies.items()
        ]
        if rows:
            self._connection.execute(upsert(self._connection, usage, adding=True), rows)

    def inside(self, period: Span) -> dict[UsageKey, UsageTotals]:
        """Return the sums of the records that lie wholly within the period."""
        start, end = period
        return self._sums(sa.or_(*(_starting(step, start, end - step) for step in USAGE_STEPS)))

    def cut_by(self, period: Span) -> list[Record]:
        """Return the records that lie only partly within the period."""
        cut = {(step, at - at % step) for step in USAGE_STEPS for at in period if at % step}
        which = sa.or_(sa.false(), *(_starting(step, at, at) for step, at in sorted(cut)))
        return [
            Record(_party(row), (row.at, row.at + row.step), _tally(row))
            for row in self._connection.execute(usage.select().where(which))
        ]

    def holds(self, period: Span) -> dict[UsageKey, list[Span]]:
        """Return each party's holds that overlap the period, with one span for each GPU."""
        start, end = period
        party = holds.c.user_name, holds.c.node_id, devices.c.simulated
        query = (
            sa.select(*party, holds.c.starts_at, holds.c.ends_at)
            .join_from(holds, devices)
            .where(holds.c.cancelled_at.is_(None), holds.c.ends_at > start, holds.c.starts_at < end)
        )
        found = defaultdict(list)
        for user, node_id, simulated, starts_at, ends_at in self._connection.execute(query):
            found[UsageKey(user, node_id, simulated)].append((starts_at, ends_at))
        return dict(found)

    def thin_some(self) -> bool:
        """Merge the records of the oldest hour or day that is due. Return whether there was one."""
        for thinning in USAGE_THINNINGS:
            if (start := _due(self._connection, usage, thinning, self._now)) is not None:
                merged = _starting(thinning.step, start, start + thinning.into - 1)
                self.add(self._sums(merged), at=start, step=thinning.into)
                self._connection.execute(usage.delete().where(merged))
                return True
        return False

    def forget_some(self, before: int) -> bool:
        return any(_forget(self._connection, usage, step, before) for step in USAGE_STEPS)

    def _sums(self, which: sa.ColumnElement[bool]) -> dict[UsageKey, UsageTotals]:
        party = usage.c["user_name", "node_id", "simulated"]
        sums = (sa.func.sum(usage.c[name]).label(name) for name in (*_TIMES, "cost"))
        query = sa.select(*party, *sums).where(which).group_by(*party)
        return {_party(row): _tally(row) for row in self._connection.execute(query)}


def _starting(step: int, first: int, last: int) -> sa.ColumnElement[bool]:
    return sa.and_(usage.c.step == step, usage.c.at.between(first, last))


def _party(row: Row) -> UsageKey:
    return UsageKey(row.user_name, row.node_id, row.simulated)


def _tally(row: Row) -> UsageTotals:
    return UsageTotals(**{name: int(getattr(row, name)) for name in _TIMES}, cost=row.cost)


def _due(connection: sa.Connection, table: sa.Table, thinning: Thinning, now: int) -> int | None:
    """Return the start of the oldest period whose rows are old enough to be merged."""
    if (oldest := _oldest(connection, table, thinning.step)) is None:
        return None
    start = oldest - oldest % thinning.into
    return start if start + thinning.into <= now - thinning.age else None


def _row(node_id: str, step: int, sample: Sample) -> dict[str, object]:
    packed = pack(replace(sample, until=None))
    return {"node_id": node_id, "step": step, "at": tick(sample.at), "packed": packed}


def _sample(row: Row) -> Sample:
    return as_read(unpack(Sample, row.packed), row.step)


def _oldest(connection: sa.Connection, table: sa.Table, step: int) -> int | None:
    oldest: int | None = connection.scalar(
        sa.select(sa.func.min(table.c.at)).where(table.c.step == step)
    )
    return oldest


def _forget(connection: sa.Connection, table: sa.Table, step: int, before: int) -> bool:
    oldest = _oldest(connection, table, step)
    if oldest is None or oldest + step >= before:
        return False
    end = min(oldest + max(step, HOUR // 60), before - step)
    connection.execute(table.delete().where(table.c.step == step, table.c.at < end))
    return True


_ADD = PreparedStatement(audit.insert())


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
