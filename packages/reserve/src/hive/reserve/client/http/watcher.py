"""The requests to a server about its watcher, and for the notices that it sends."""

from collections.abc import Collection

from hive.reserve.api.documents.reports import NoticeDocument, read_notice
from hive.reserve.api.responses import WatcherKey
from hive.reserve.client.http.transport import Transport
from hive.reserve.domain.notices import StoredNotice
from hive.reserve.domain.validation import check_count
from hive.reserve.domain.watcher import Permit, Watcher


class HttpWatcher:
    """Implements `api.protocol.WatcherApi` with requests to a server."""

    def __init__(self, server: Transport) -> None:
        self._server = server

    def get(self, user: str) -> Watcher | None:
        """Return the watcher that is running, or None."""
        return self._server.get_if_any(Watcher, "watcher")

    def public_key(self, user: str) -> str:
        """Return the SSH key of the last watcher, even if it has stopped."""
        return self._server.get(WatcherKey, "watcher/key").public_key

    def permits(
        self, user: str, node_ids: Collection[str], *, of: str | None = None, anew: bool = False
    ) -> list[Permit]:
        """Ask the watcher what it can do on these nodes for the user, or for `of`."""
        body = {"nodes": list(node_ids), "of": of, "anew": anew}
        return self._server.items(Permit, "POST", "permits/check", body)


class HttpNotices:
    """Implements `api.protocol.Notices` with requests to a server."""

    def __init__(self, server: Transport) -> None:
        self._server = server

    def send_test(self, user: str) -> None:
        """Send a test notice by mail to the admins, and to the webhooks."""
        self._server.send("POST", "notices/test")

    def list(self, user: str, *, everyone: bool = False, limit: int = 50) -> list[StoredNotice]:
        """Return the newest notices, oldest first."""
        check_count(limit, "notices", most=10_000)
        documents = self._server.pages(NoticeDocument, "notices", most=limit, everyone=everyone)
        return [read_notice(document) for document in reversed(documents)]
