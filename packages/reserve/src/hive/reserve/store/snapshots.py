"""Packed folders. They go in and out in pieces, so that a large one holds nobody up."""

from collections.abc import Mapping
from datetime import datetime

import sqlalchemy as sa

from hive.reserve.store.jobs import JobRecords
from hive.reserve.store.session import Session
from hive.reserve.store.tables.jobs import jobs, pieces, snapshots, submissions

PIECE_BYTES = 64 * 1024
PIECES_AT_ONCE = 64


class SnapshotRecords:
    def __init__(self, session: Session) -> None:
        self._connection = session.connection
        self._now = session.now
        self._jobs = JobRecords(session)

    def begin(self, user: str, digest: str, size: int) -> None:
        """`size` is in pieces. One that is there already is kept as if it were new."""
        row = {"user_name": user, "pieces": size, "used_at": self._now}
        if not self._connection.execute(snapshots.update().filter_by(digest=digest), row).rowcount:
            self._connection.execute(snapshots.insert(), row | {"digest": digest})

    def write(self, digest: str, data: Mapping[int, bytes]) -> None:
        """Those of these numbered pieces that it lacks."""
        known = sa.select(pieces.c.number).where(
            pieces.c.digest == digest, pieces.c.number.in_(data)
        )
        if new := sorted(data.keys() - set(self._connection.scalars(known))):
            rows = [{"digest": digest, "number": number, "data": data[number]} for number in new]
            self._connection.execute(pieces.insert(), rows)

    def has(self, digest: str) -> bool:
        """Whole or not."""
        return bool(self._connection.scalar(sa.select(snapshots.c.pieces).filter_by(digest=digest)))

    def sizes(self, user: str) -> dict[str, int]:
        """In pieces by digest, from the one that was handed in longest ago."""
        query = sa.select(snapshots.c.digest, snapshots.c.pieces).filter_by(user_name=user)
        rows = self._connection.execute(query.order_by(snapshots.c.used_at))
        return {row.digest: row.pieces for row in rows}

    def of_unfinished_jobs(self, user: str) -> set[str]:
        query = sa.select(submissions.c.snapshot).join_from(jobs, submissions).distinct()
        own = jobs.c.user_name == user, jobs.c.ended_at.is_(None)
        return set(filter(None, self._connection.scalars(query.where(*own))))

    def is_whole(self, user: str, digest: str) -> bool:
        count = sa.select(sa.func.count()).where(pieces.c.digest == digest).scalar_subquery()
        which = snapshots.c.digest == digest, snapshots.c.user_name == user
        return bool(self._connection.scalar(sa.select(snapshots.c.pieces == count).where(*which)))

    def read(self, digest: str, first: int) -> bytes:
        """`PIECES_AT_ONCE` from this one on. Past the end it is empty."""
        query = sa.select(pieces.c.data).where(pieces.c.digest == digest, pieces.c.number >= first)
        found = self._connection.scalars(query.order_by(pieces.c.number).limit(PIECES_AT_ONCE))
        return b"".join(found)

    def reassign(self, user: str, to: str) -> None:
        self._connection.execute(snapshots.update().filter_by(user_name=user).values(user_name=to))

    def forget_one(self, unused_since: datetime) -> None:
        """Remove a snapshot that no job has needed since then, if there is any."""
        needed = (
            sa.select(submissions.c.snapshot)
            .join_from(jobs, submissions)
            .where(sa.or_(jobs.c.ended_at.is_(None), jobs.c.ended_at >= unused_since))
            .where(submissions.c.snapshot.is_not(None))
        )
        old = snapshots.c.used_at < unused_since, snapshots.c.digest.not_in(needed)
        if digest := self._connection.scalar(sa.select(snapshots.c.digest).where(*old).limit(1)):
            self.forget(digest)

    def forget(self, digest: str) -> None:
        """Remove a snapshot, and erase the variables of the jobs that needed it for a rerun."""
        for table in (pieces, snapshots):
            self._connection.execute(table.delete().where(table.c.digest == digest))
        self._jobs.erase_env()
