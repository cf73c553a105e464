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
class _Holder(Watcher):
    length: timedelta = LEASE
    """How far each renewal moves the end of its lease."""


class Lease:
    def __init__(self, session: Session) -> None:
        self._connection = session.connection
        self._now = session.now

    def holder(self) -> Watcher | None:
        """The watcher that is running. One that has died on this machine is missed at once."""
        row = self._connection.execute(_ROW).first()
        if not row or row.ends_at <= self._now:
            return None
        # After the clock was set back, a watcher that has died would hold on for as long again.
        if row.ends_at > self._now + 2 * unpack(_Holder, row.packed).length:
            return None
        found = unpack(Watcher, row.packed)
        return None if row.machine == _machine() and _has_ended(found.pid) else found

    def last_holder(self) -> Watcher | None:
        row = self._connection.execute(_ROW).first()
        return unpack(Watcher, row.packed) if row else None

    def take(self, token: str, candidate: Watcher, length: timedelta = LEASE) -> Watcher | None:
        """Gives the watcher that is in the way, if there is one."""
        if not self.is_held_by(token) and (other := self.holder()):
            return other
        self._connection.execute(watcher.delete())
        packed = pack(_Holder(**asdict(candidate), length=length))
        values = {"machine": _machine(), "ends_at": self._now + length, "packed": packed}
        self._connection.execute(watcher.insert().values(token=token, **values))
        return None

    def is_held_by(self, token: str) -> bool:
        """Also once it has run out, as long as no other has taken it."""
        return self._connection.scalar(_ROW) == token

    def renew(self, token: str, length: timedelta = LEASE) -> None:
        own = watcher.update().where(watcher.c.token == token)
        self._connection.execute(own.values(ends_at=self._now + length))


def _machine() -> str:
    """The same text for all processes that know each other by the same pids."""
    names = [socket.gethostname()]
    with suppress(OSError):
        names += [os.fspath(Path("/proc/self/ns/pid").readlink())]
        names += [Path("/proc/sys/kernel/random/boot_id").read_text().strip()]
    return " ".join(names)


def _has_ended(pid: int) -> bool:
    """A process that is hidden from us, as with hidepid, still exists for a signal."""
    with suppress(psutil.Error):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


_VERSIONS = PreparedStatement(sa.select(readings.c.node_id, readings.c.saved_at))
_SILENT = b""
"""In place of the answer to an open question, it says that the node has sent nothing so far."""


class ReadingRecords:
    def __init__(self, session: Session) -> None:
        self._connection = session.connection
        self._now = session.now

    def versions(self) -> dict[str, int]:
        """By node id, a number that changes with its reading."""
        return dict(_VERSIONS.run(self._connection, {}))

    def latest(self, node_ids: Collection[str]) -> dict[str, LatestReading]:
        rows = self._connection.execute(readings.select().where(readings.c.node_id.in_(node_ids)))
        return {row.node_id: unpack(LatestReading, row.packed) for row in rows}

    def save(self, latest: Mapping[str, LatestReading]) -> None:
        rows = [
            {"node_id": node_id, "saved_at": tick(self._now), "packed": pack(_without_route(one))}
            for node_id, one in latest.items()
        ]
        if rows:
            self._connection.execute(upsert(self._connection, readings), rows)

    def keep_only(self, node_ids: Collection[str]) -> None:
        if gone := self.versions().keys() - node_ids:
            self._connection.execute(readings.delete().where(readings.c.node_id.in_(gone)))
            self._connection.execute(permits.delete().where(permits.c.node_id.in_(gone)))


class PermitRecords:
    """Only the watcher has its key, so other processes leave their questions here."""

    def __init__(self, session: Session) -> None:
        self._connection = session.connection
        self._now = session.now

    def ask(self, user: str, node_ids: Iterable[str]) -> None:
        blank = {"user_name": user, "asked_at": self._now, "answered_at": None, "packed": None}
        if rows := [{"node_id": node_id, **blank} for node_id in node_ids]:
            self._connection.execute(upsert(self._connection, permits), rows)

    def questions(self) -> list[tuple[str, str, datetime]]:
        """The user, the node's id and the time of each."""
        columns = permits.c["user_name", "node_id", "asked_at"]
        rows = self._connection.execute(sa.select(*columns).where(permits.c.answered_at.is_(None)))
        return [(user, node_id, at) for user, node_id, at in rows]

    def open_questions(self, user: str) -> dict[str, bool]:
        """Return, by node id, whether the watcher has found the node silent so far."""
        own = permits.select().where(permits.c.user_name == user, permits.c.answered_at.is_(None))
        return {row.node_id: row.packed == _SILENT for row in self._connection.execute(own)}

    def mark_silent(self, user: str, node_id: str) -> None:
        question = permits.update().filter_by(user_name=user, node_id=node_id, answered_at=None)
        self._connection.execute(question.values(packed=_SILENT))

    def answer(self, user: str, node_id: str, asked_at: datetime, permit: Permit | None) -> None:
        """None is for a node that cannot be reached."""
        question = permits.update().filter_by(user_name=user, node_id=node_id, asked_at=asked_at)
        packed = pack(permit) if permit else None
        self._connection.execute(question.values(answered_at=self._now, packed=packed))

    def answers(self, user: str, since: datetime) -> dict[str, Permit | None]:
        """By node id."""
        own = permits.select().where(permits.c.user_name == user, permits.c.answered_at >= since)
        rows = self._connection.execute(own)
        return {row.node_id: unpack(Permit, row.packed) if row.packed else None for row in rows}


def _without_route(latest: LatestReading) -> LatestReading:
    """How the watcher logs in is nobody else's business."""
    if not (reading := latest.reading):
        return latest
    node = Node(id=reading.node.id, name=reading.node.name)
    return replace(latest, reading=replace(reading, node=node))
