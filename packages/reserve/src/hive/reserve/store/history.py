"""Samples of the nodes, and the GPU time that was used.

Ageing goes in small pieces, since bookings wait while the watcher writes.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import sqlalchemy as sa

from hive.reserve.domain.history import STEPS, THINNINGS, Sample, Thinning, thinned
from hive.reserve.domain.spans import DAY, HOUR, Span, tick
from hive.reserve.domain.usage import HOURLY_FOR, Party, Tally
from hive.reserve.store.packing import pack, unpack, upsert
from hive.reserve.store.schema import devices, holds
from hive.reserve.store.session import Session
from hive.reserve.store.watch_schema import samples, usage

NODES_AT_ONCE = 32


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
        query = sa.select(samples.c.packed).where(
            samples.c.node_id == node_id, sa.or_(*overlap), samples.c.at < end
        )
        return [unpack(Sample, packed) for packed in self._connection.scalars(query)]

    def next_merge(self) -> Merge | None:
        """Of the oldest period that is due, for some of the nodes."""
        for thinning in THINNINGS:
            if (oldest := _oldest(self._connection, samples, thinning.step)) is not None:
                start = oldest - oldest % thinning.into
                if start + thinning.into <= self._now - thinning.age:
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
            by_node[row.node_id].append(unpack(Sample, row.packed))
        rows = [
            _row(node_id, thinning.into, thinned(own, thinning.into)[0])
            for node_id, own in by_node.items()
        ]
        return Merge(replaces=replaces, rows=rows)


class UsageRecords:
    def __init__(self, session: Session) -> None:
        self._connection = session.connection
        self._now = tick(session.now)

    def add(self, tallies: Mapping[Party, Tally], *, at: int, step: int = HOUR) -> None:
        rows = [
            {"step": step, "at": at - at % step}
            | {"user_name": party.user, "node_id": party.node_id, "simulated": party.simulated}
            | {"used": tally.used, "idle": tally.idle, "unbooked": tally.unbooked}
            | {"priced": tally.priced, "cost": tally.cost}
            for party, tally in tallies.items()
        ]
        if rows:
            self._connection.execute(upsert(self._connection, usage, adding=True), rows)

    def tallies(self, within: Span) -> dict[Party, Tally]:
        found = self._seen(
            usage.c.step.in_((HOUR, DAY)), usage.c.at.between(within[0], within[1] - 1)
        )
        for user, node_id, simulated, booked in self._booked(within):
            found.setdefault(Party(user, node_id, simulated), Tally()).booked = int(booked)
        return found

    def thin_some(self) -> bool:
        """Add the oldest hour that is due to its day. Gives whether there was one."""
        oldest = _oldest(self._connection, usage, HOUR)
        if oldest is None or oldest - oldest % DAY + DAY > self._now - HOURLY_FOR:
            return False
        hour = usage.c.step == HOUR, usage.c.at == oldest
        self.add(self._seen(*hour), at=oldest, step=DAY)
        self._connection.execute(usage.delete().where(*hour))
        return True

    def forget_some(self, before: int) -> bool:
        return any(_forget(self._connection, usage, step, before) for step in (HOUR, DAY))

    def _seen(self, *conditions: sa.ColumnElement[bool]) -> dict[Party, Tally]:
        party = usage.c.user_name, usage.c.node_id, usage.c.simulated
        times = ("used", "idle", "unbooked", "priced")
        sums = (sa.func.sum(usage.c[name]).label(name) for name in (*times, "cost"))
        query = sa.select(*party, *sums).where(*conditions).group_by(*party)
        return {
            Party(*row[:3]): Tally(**{t: int(getattr(row, t)) for t in times}, cost=row.cost)
            for row in self._connection.execute(query)
        }

    def _booked(self, within: Span) -> Iterable[tuple[str, str, bool, int]]:
        first, last = (sa.literal(edge, sa.BigInteger) for edge in within)
        start = sa.case((holds.c.starts_at > first, holds.c.starts_at), else_=first)
        end = sa.case((holds.c.ends_at < last, holds.c.ends_at), else_=last)
        party = holds.c.user_name, holds.c.node_id, devices.c.simulated
        query = (
            sa.select(*party, sa.func.sum(end - start))
            .join_from(holds, devices)
            .where(
                holds.c.cancelled_at.is_(None), holds.c.ends_at > first, holds.c.starts_at < last
            )
        )
        return [(*row,) for row in self._connection.execute(query.group_by(*party))]


def _row(node_id: str, step: int, sample: Sample) -> dict[str, object]:
    return {"node_id": node_id, "step": step, "at": tick(sample.at), "packed": pack(sample)}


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
