"""The watcher's records: its lease, its latest readings, and its answers about permits."""

import os
import socket
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path

import psutil
import sqlalchemy as sa

from hive.core import Node
from hive.reserve.domain.spans import tick
from hive.reserve.domain.watcher import LatestReading, Permit, Watcher
from hive.reserve.store.session import PreparedStatement, Session, pack, unpack, upsert
from hive.reserve.store.tables.watcher import permits, readings, watcher

LEASE = timedelta(seconds=30)

_ROW = watcher.select()


@dataclass(frozen=True, kw_only=True)
class _LeaseHolder(Watcher):
    length: timedelta = LEASE
    """How far ahead each renewal sets the end of the lease."""


class Lease:
    """The lease that lets only one watcher act on a calendar at a time."""

    def __init__(self, session: Session) -> None:
        self._connection = session.connection
        self._now = session.now

    def holder(self) -> Watcher | None:
        """Return the running watcher, or None.

        A watcher that has died on this machine is noticed at once, without waiting for its lease to
        expire.
        """
        row = self._connection.execute(_ROW).first()
        if not row or row.ends_at <= self._now:
            return None
        # If the clock was set back, a dead watcher's lease would last that much longer.
        if row.ends_at > self._now + 2 * unpack(_LeaseHolder, row.packed).length:
            return None
        holder = unpack(Watcher, row.packed)
        return None if row.machine == _machine_id() and _has_ended(holder.pid) else holder

    def last_holder(self) -> Watcher | None:
        """Return the watcher that held the lease last, whether or not it is still running."""
        row = self._connection.execute(_ROW).first()
        return unpack(Watcher, row.packed) if row else None

    def take(self, token: str, candidate: Watcher, length: timedelta = LEASE) -> Watcher | None:
        """Take the lease and return None, or return the other watcher that holds it."""
        if not self.is_held_by(token) and (other := self.holder()):
            return other
        self._connection.execute(watcher.delete())
        packed = pack(_LeaseHolder(**asdict(candidate), length=length))
        values = {"machine": _machine_id(), "ends_at": self._now + length, "packed": packed}
        self._connection.execute(watcher.insert().values(token=token, **values))
        return None

    def is_held_by(self, token: str) -> bool:
        """Return whether this token has the lease. An expired one counts until it is taken."""
        return self._connection.scalar(_ROW) == token

    def renew(self, token: str, length: timedelta = LEASE) -> None:
        """Make the lease end `length` from now, if this token still has it."""
        update = watcher.update().where(watcher.c.token == token)
        self._connection.execute(update.values(ends_at=self._now + length))


def _machine_id() -> str:
    """Return a text that is the same for all processes that share one space of pids."""
    names = [socket.gethostname()]
    with suppress(OSError):
        names += [os.fspath(Path("/proc/self/ns/pid").readlink())]
        names += [Path("/proc/sys/kernel/random/boot_id").read_text().strip()]
    return " ".join(names)


def _has_ended(pid: int) -> bool:
    """Return whether a process has ended. Signal 0 finds even one that hidepid hides."""
    with suppress(psutil.Error):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


_VERSIONS = PreparedStatement(sa.select(readings.c.node_id, readings.c.saved_at))
_SILENT = b""
"""The placeholder answer to an open question whose node has not responded so far."""


class ReadingRecords:
    """The watcher's latest reading of each node."""

    def __init__(self, session: Session) -> None:
        self._connection = session.connection
        self._now = session.now

    def versions(self) -> dict[str, int]:
        """Return, by node id, a number that changes whenever the node's reading does."""
        return dict(_VERSIONS.run(self._connection, {}))

    def latest(self, node_ids: Collection[str]) -> dict[str, LatestReading]:
        """Return the latest readings of those of these nodes that have one, by node id."""
        rows = self._connection.execute(readings.select().where(readings.c.node_id.in_(node_ids)))
        return {row.node_id: unpack(LatestReading, row.packed) for row in rows}

    def save(self, latest: Mapping[str, LatestReading]) -> None:
        """Replace the stored readings of these nodes, given by node id."""
        rows = [
            {
                "node_id": node_id,
                "saved_at": tick(self._now),
                "packed": pack(_without_login_details(reading)),
            }
            for node_id, reading in latest.items()
        ]
        if rows:
            self._connection.execute(upsert(self._connection, readings), rows)

    def keep_only(self, node_ids: Collection[str]) -> None:
        """Delete the readings and permits of all nodes other than these."""
        if gone := self.versions().keys() - node_ids:
            self._connection.execute(readings.delete().where(readings.c.node_id.in_(gone)))
            self._connection.execute(permits.delete().where(permits.c.node_id.in_(gone)))


class PermitRecords:
    """Questions about what the watcher can do for a user on a node, and its answers.

    Only the watcher has its SSH key, so other processes ask through the database.
    """

    def __init__(self, session: Session) -> None:
        self._connection = session.connection
        self._now = session.now

    def ask(self, user: str, node_ids: Iterable[str]) -> None:
        """Ask for the user's permit on each node, discarding any earlier answer."""
        blank = {"user_name": user, "asked_at": self._now, "answered_at": None, "packed": None}
        if rows := [{"node_id": node_id, **blank} for node_id in node_ids]:
            self._connection.execute(upsert(self._connection, permits), rows)

    def questions(self) -> list[tuple[str, str, datetime]]:
        """Return the user, node id and time of each unanswered question."""
        columns = permits.c["user_name", "node_id", "asked_at"]
        rows = self._connection.execute(sa.select(*columns).where(permits.c.answered_at.is_(None)))
        return [(user, node_id, at) for user, node_id, at in rows]

    def open_questions(self, user: str) -> dict[str, bool]:
        """Return, for each of the user's unanswered questions, whether its node is silent."""
        query = permits.select().where(permits.c.user_name == user, permits.c.answered_at.is_(None))
        return {row.node_id: row.packed == _SILENT for row in self._connection.execute(query)}

    def mark_silent(self, user: str, node_id: str) -> None:
        """Record that the node of an unanswered question has not responded so far."""
        question = permits.update().filter_by(user_name=user, node_id=node_id, answered_at=None)
        self._connection.execute(question.values(packed=_SILENT))

    def answer(self, user: str, node_id: str, asked_at: datetime, permit: Permit | None) -> None:
        """Answer the question asked at `asked_at`. None means that the node is unreachable."""
        question = permits.update().filter_by(user_name=user, node_id=node_id, asked_at=asked_at)
        packed = pack(permit) if permit else None
        self._connection.execute(question.values(answered_at=self._now, packed=packed))

    def answers(self, user: str, since: datetime) -> dict[str, Permit | None]:
        """Return the answers given to the user since that time, by node id."""
        query = permits.select().where(permits.c.user_name == user, permits.c.answered_at >= since)
        rows = self._connection.execute(query)
        return {row.node_id: unpack(Permit, row.packed) if row.packed else None for row in rows}


def _without_login_details(latest: LatestReading) -> LatestReading:
    """Return the reading without the details of how the watcher logs in, which are private."""
    if not (reading := latest.reading):
        return latest
    node = Node(id=reading.node.id, name=reading.node.name)
    return replace(latest, reading=replace(reading, node=node))
