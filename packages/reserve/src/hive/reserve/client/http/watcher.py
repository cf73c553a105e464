"""The calls of `service.watching`, made to a server."""

from collections.abc import Collection, Sequence
from datetime import datetime

from hive.reserve.api.responses import WatcherKey
from hive.reserve.client.http.selectors import for_server
from hive.reserve.client.http.transport import Transport, segment
from hive.reserve.domain.history import Sample
from hive.reserve.domain.notices import Posted
from hive.reserve.domain.reports import By, Per, Report
from hive.reserve.domain.validation import check_count
from hive.reserve.domain.watcher import NodeState, Permit, Watcher


class RemoteWatching:
    def __init__(self, server: Transport) -> None:
        self._server = server

    def watcher(self, user: str) -> Watcher | None:
        return self._server.get_if_any(Watcher, "watcher")

    def public_key(self, user: str) -> str:
        return self._server.get(WatcherKey, "watcher/key").public_key

    def readings(self, user: str, *, on: Sequence[str] = ()) -> list[NodeState]:
        return self._server.pages(NodeState, "readings", on=for_server(on))

    def history(
        self,
        user: str,
        node: str,
        *,
        start: datetime,
        end: datetime | None = None,
        points: int = 200,
    ) -> list[Sample]:
        path = f"nodes/{segment(node)}/history"
        return self._server.items(Sample, "GET", path, start=start, end=end, points=points)

    def report(
        self,
        user: str,
        *,
        start: datetime,
        end: datetime | None = None,
        by: By = "user",
        per: Per | None = None,
        zone: str = "UTC",
    ) -> Report:
        query = {"start": start, "end": end, "by": by, "per": per, "zone": zone}
        return self._server.get(Report, "reports/usage", **query)

    def notices(self, user: str, *, everyone: bool = False, limit: int = 50) -> list[Posted]:
        check_count(limit, "notices", most=10_000)
        return self._server.pages(Posted, "notices", most=limit, everyone=everyone)[::-1]

    def send_test(self, user: str) -> None:
        self._server.send("POST", "notices/test")

    def permits(
        self, user: str, node_ids: Collection[str], *, of: str | None = None, anew: bool = False
    ) -> list[Permit]:
        body = {"nodes": list(node_ids), "of": of, "anew": anew}
        return self._server.items(Permit, "POST", "permits/check", body)
