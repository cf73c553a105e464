"""Reading nodes by way of the watcher, so that a look or a booking waits for none of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from hive.core import Node, NodeReading, format_time, probe
from hive.reserve.domain.watcher import Latest
from hive.reserve.service.stragglers import probe_answering
from hive.reserve.store.database import Database, Transaction

NO_ANSWER_YET = "It has not answered yet."

_NONE = 0, Latest()


@dataclass(frozen=True, kw_only=True)
class StaleReading(NodeReading):
    """In place of one that is too old to go by. It has no devices, so their state is unknown."""


def as_reading(node: Node, latest: Latest | None, now: datetime) -> NodeReading:
    if latest and (fresh := latest.fresh(now)):
        return fresh if fresh.node is node else replace(fresh, node=node)
    error = latest.error if latest else None
    if not latest or not latest.reading:
        return NodeReading(node=node, taken_at=now, error=error or NO_ANSWER_YET)
    taken_at = latest.reading.taken_at
    stale = f"Its last reading, from {format_time(taken_at)}, is stale. {error or ''}"
    return StaleReading(node=node, taken_at=taken_at, error=stale.strip())


class WatchedNodes:
    """Nodes that no running watcher knows are probed."""

    def __init__(
        self, database: Database, probe: Callable[[Sequence[Node]], list[NodeReading]] = probe
    ) -> None:
        self._database = database
        self._probe = probe
        self._unpacked: dict[str, tuple[int, Latest]] = {}

    def read(self, nodes: Sequence[Node]) -> list[NodeReading]:
        return self._read(nodes, self._probe)

    def read_answering(self, nodes: Sequence[Node]) -> list[NodeReading]:
        """Read them without waiting for silent nodes, which get a `SkippedReading`."""
        return self._read(nodes, probe_answering)

    def _read(
        self, nodes: Sequence[Node], probe: Callable[[Sequence[Node]], list[NodeReading]]
    ) -> list[NodeReading]:
        with self._database.transaction(write=False) as tx:
            latest = self._latest(tx, nodes) if tx.lease.holder() else {}
        unwatched = [node for node in nodes if node.id not in latest]
        probed = iter(probe(unwatched) if unwatched else ())
        return [
            as_reading(node, latest[node.id], tx.now) if node.id in latest else next(probed)
            for node in nodes
        ]

    def _latest(self, tx: Transaction, nodes: Sequence[Node]) -> dict[str, Latest]:
        versions = tx.readings.versions()
        kept = {key: one for key, one in self._unpacked.items() if versions.get(key) == one[0]}
        if new := {node.id for node in nodes} & versions.keys() - kept.keys():
            kept |= {key: (versions[key], one) for key, one in tx.readings.latest(new).items()}
        for node in nodes:  # Here it is done once for each reading, not once for each call.
            version, one = kept.get(node.id, _NONE)
            if one.reading and one.reading.node is not node:
                kept[node.id] = version, replace(one, reading=replace(one.reading, node=node))
        self._unpacked = kept
        return {node_id: latest for node_id, (_, latest) in kept.items()}
