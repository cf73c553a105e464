"""The records that reports read: the nodes' history, GPU usage, and the audit log."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime

import sqlalchemy as sa

from hive.reserve.domain.history import (
    DOWNSAMPLE_RULES,
    STEPS,
    DownsampleRule,
    Sample,
    downsample,
    with_derived_times,
)
from hive.reserve.domain.reports import (
    QUARTER,
    USAGE_DOWNSAMPLING,
    USAGE_STEPS,
    AuditEntry,
    Record,
    UsageKey,
    UsageTotals,
)
from hive.reserve.domain.spans import HOUR, Span, moment, tick
from hive.reserve.store.session import (
    MAX_ID,
    PreparedStatement,
    Row,
    Session,
    pack,
    unpack,
    upsert,
)
from hive.reserve.store.tables.bookings import audit, devices, holds, imported
from hive.reserve.store.tables.watcher import samples, usage

NODES_PER_MERGE = 32
_TIME_COLUMNS = ("used", "idle", "unbooked", "priced")


@dataclass(frozen=True, kw_only=True)
class Merge:
    """Merged samples, and the condition that selects the rows which they replace.

    A read transaction computes it, so that the write lock is held only briefly.
    """

    replaces: sa.ColumnElement[bool]
    rows: list[dict[str, object]]


class History:
    """The stored samples of each node's load."""

    def __init__(self, session: Session) -> None:
        self._connection = session.connection
        self._now = tick(session.now)

    def add(self, by_node: Mapping[str, Sample]) -> None:
        """Store one new sample for each node, given by node id."""
        if rows := [_sample_columns(node_id, 0, sample) for node_id, sample in by_node.items()]:
            self._connection.execute(upsert(self._connection, samples), rows)

    def of(self, node_id: str, within: Span) -> list[Sample]:
        """Return a node's samples that overlap the span, in no particular order."""
        start, end = within
        overlap = (sa.and_(samples.c.step == s, samples.c.at > start - max(s, 1)) for s in STEPS)
        query = samples.select().where(
            samples.c.node_id == node_id, sa.or_(*overlap), samples.c.at < end
        )
        return [_sample_from(row) for row in self._connection.execute(query)]

    def next_merge(self) -> Merge | None:
        """Compute the merge of the oldest period that is due, for a batch of nodes, or None."""
        for rule in DOWNSAMPLE_RULES:
            if (start := _due(self._connection, samples, rule, self._now)) is not None:
                return self._merge(rule, start)
        return None

    def apply(self, merge: Merge) -> None:
        """Replace the samples that a merge covers with the merged ones."""
        self._connection.execute(samples.delete().where(merge.replaces))
        self._connection.execute(upsert(self._connection, samples), merge.rows)

    def delete_batch(self, before: int) -> bool:
        """Delete a batch of samples older than `before`, and return whether there were any."""
        return any(_forget(self._connection, samples, step, before) for step in STEPS)

    def _merge(self, rule: DownsampleRule, start: int) -> Merge:
        end = start + rule.into
        period = sa.and_(samples.c.step == rule.step, samples.c.at.between(start, end - 1))
        node_ids = sa.select(samples.c.node_id).where(period).distinct().limit(NODES_PER_MERGE)
        replaces = sa.and_(period, samples.c.node_id.in_(self._connection.scalars(node_ids).all()))
        by_node = defaultdict(list)
        for row in self._connection.execute(samples.select().where(replaces)):
            by_node[row.node_id].append(_sample_from(row))
        rows = [
            _sample_columns(
                node_id,
                rule.into,
                replace(downsample(node_samples, rule.into)[0], at=moment(start)),
            )
            for node_id, node_samples in by_node.items()
        ]
        return Merge(replaces=replaces, rows=rows)


class UsageRecords:
    """The stored totals of used and idle GPU time, by user, node and period."""

    def __init__(self, session: Session) -> None:
        self._connection = session.connection
        self._now = tick(session.now)

    def add(self, by_key: Mapping[UsageKey, UsageTotals], *, at: int, step: int = QUARTER) -> None:
        """Add totals to the records of length `step` that include the moment `at`."""
        rows = [
            {"step": step, "at": at - at % step}
            | {"user_name": key.user, "node_id": key.node_id, "simulated": key.simulated}
            | {"used": totals.used, "idle": totals.idle, "unbooked": totals.unbooked}
            | {"priced": totals.priced, "cost": totals.cost}
            for key, totals in by_key.items()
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
        condition = sa.or_(sa.false(), *(_starting(step, at, at) for step, at in sorted(cut)))
        return [
            Record(_key_from(row), (row.at, row.at + row.step), _totals_from(row))
            for row in self._connection.execute(usage.select().where(condition))
        ]

    def holds(self, period: Span) -> dict[UsageKey, list[Span]]:
        """Return the holds that overlap the period, by usage key, with one span for each GPU."""
        start, end = period
        key = holds.c.user_name, holds.c.node_id, devices.c.simulated
        query = (
            sa.select(*key, holds.c.starts_at, holds.c.ends_at)
            .join_from(holds, devices)
            .where(holds.c.cancelled_at.is_(None), holds.c.ends_at > start, holds.c.starts_at < end)
        )
        spans = defaultdict(list)
        for user, node_id, simulated, starts_at, ends_at in self._connection.execute(query):
            spans[UsageKey(user, node_id, simulated)].append((starts_at, ends_at))
        return dict(spans)

    def downsample_batch(self) -> bool:
        """Merge the records of the oldest hour or day that is due. Return whether there was one."""
        for rule in USAGE_DOWNSAMPLING:
            if (start := _due(self._connection, usage, rule, self._now)) is not None:
                merged = _starting(rule.step, start, start + rule.into - 1)
                self.add(self._sums(merged), at=start, step=rule.into)
                self._connection.execute(usage.delete().where(merged))
                return True
        return False

    def delete_batch(self, before: int) -> bool:
        """Delete a batch of records older than `before`, and return whether there were any."""
        return any(_forget(self._connection, usage, step, before) for step in USAGE_STEPS)

    def _sums(self, condition: sa.ColumnElement[bool]) -> dict[UsageKey, UsageTotals]:
        key = usage.c["user_name", "node_id", "simulated"]
        sums = (sa.func.sum(usage.c[name]).label(name) for name in (*_TIME_COLUMNS, "cost"))
        query = sa.select(*key, *sums).where(condition).group_by(*key)
        return {_key_from(row): _totals_from(row) for row in self._connection.execute(query)}


def _starting(step: int, first: int, last: int) -> sa.ColumnElement[bool]:
    return sa.and_(usage.c.step == step, usage.c.at.between(first, last))


def _key_from(row: Row) -> UsageKey:
    return UsageKey(row.user_name, row.node_id, row.simulated)


def _totals_from(row: Row) -> UsageTotals:
    return UsageTotals(**{name: int(getattr(row, name)) for name in _TIME_COLUMNS}, cost=row.cost)


def _due(connection: sa.Connection, table: sa.Table, rule: DownsampleRule, now: int) -> int | None:
    """Return the start of the oldest period whose rows are old enough to be merged."""
    if (oldest := _oldest(connection, table, rule.step)) is None:
        return None
    start = oldest - oldest % rule.into
    return start if start + rule.into <= now - rule.age else None


def _sample_columns(node_id: str, step: int, sample: Sample) -> dict[str, object]:
    packed = pack(replace(sample, until=None))
    return {"node_id": node_id, "step": step, "at": tick(sample.at), "packed": packed}


def _sample_from(row: Row) -> Sample:
    return with_derived_times(unpack(Sample, row.packed), row.step)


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
    """The log of who changed what, and the keys of the records that were imported."""

    def __init__(self, session: Session) -> None:
        self._connection = session.connection
        self._now = session.now

    def add(self, user: str, action: str, subject: str, detail: str = "") -> None:
        """Append an entry with the transaction's time."""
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
        """Return the newest `limit` entries that match the filters, oldest first."""
        query = audit.select().where(
            sa.true() if subject is None else audit.c.subject == subject,
            sa.true() if actor is None else audit.c.user_name == actor,
            sa.true() if since is None else audit.c.at >= since,
            sa.true() if before is None else audit.c.id < before,
            audit.c.subject.startswith("booking:") if only_bookings else sa.true(),
        )
        rows = self._connection.execute(query.order_by(audit.c.id.desc()).limit(min(limit, MAX_ID)))
        return [
            AuditEntry(id=number, at=at, user=user, action=action, subject=about, detail=detail)
            for number, at, user, action, about, detail in reversed(rows.all())
        ]

    def imported(self) -> set[tuple[str, str]]:
        """Return the kind and key of every imported record, even if it was removed since."""
        return {(kind, key) for kind, key in self._connection.execute(imported.select())}

    def mark_imported(self, kind: str, key: str) -> None:
        """Remember that a record was imported, so that a later import skips it."""
        self._connection.execute(imported.insert(), {"kind": kind, "key": key})
