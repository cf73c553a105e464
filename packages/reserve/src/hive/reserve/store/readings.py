"""What the watcher last saw of each node, and its answers on what it may do there."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from datetime import datetime

import sqlalchemy as sa

from hive.core import Node
from hive.reserve.domain.spans import tick
from hive.reserve.domain.watcher import Latest, Permit
from hive.reserve.store.packing import pack, unpack, upsert
from hive.reserve.store.prepared import Prepared
from hive.reserve.store.session import Session
from hive.reserve.store.tables.watcher import permits, readings

_VERSIONS = Prepared(sa.select(readings.c.node_id, readings.c.saved_at))
_SILENT = b""
"""In place of the answer to an open question, it says that the node has sent nothing so far."""


class ReadingRecords:
    def __init__(self, session: Session) -> None:
        self._connection = session.connection
        self._now = session.now

    def versions(self) -> dict[str, int]:
        """By node id, a number that changes with its reading."""
        return dict(_VERSIONS.run(self._connection, {}))

    def latest(self, node_ids: Collection[str]) -> dict[str, Latest]:
        rows = self._connection.execute(readings.select().where(readings.c.node_id.in_(node_ids)))
        return {row.node_id: unpack(Latest, row.packed) for row in rows}

    def save(self, latest: Mapping[str, Latest]) -> None:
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


def _without_route(latest: Latest) -> Latest:
    """How the watcher logs in is nobody else's business."""
    if not (reading := latest.reading):
        return latest
    node = Node(id=reading.node.id, name=reading.node.name)
    return replace(latest, reading=replace(reading, node=node))
