"""The requests to a server for maintenance."""

from collections.abc import Collection
from datetime import datetime

from hive.reserve.api.documents.bookings import MaintenanceDocument, read_maintenance
from hive.reserve.client.http.transport import Transport
from hive.reserve.domain.requests import MaintenanceImpact
from hive.reserve.domain.rules import Hardware, Maintenance


class HttpMaintenance:
    """Implements `api.protocol.MaintenanceApi` with requests to a server."""

    def __init__(self, server: Transport) -> None:
        self._server = server

    def create(
        self,
        user: str,
        hardware: Hardware,
        *,
        start: datetime | None = None,
        end: datetime | None = None,
        reason: str | None = None,
        cancel: bool = False,
        agreed: Collection[int] | None = None,
        dry_run: bool = False,
    ) -> MaintenanceImpact:
        """Add maintenance. With `cancel`, the bookings that it hits lose what overlaps it."""
        body = {"hardware": hardware, "start": start, "end": end, "reason": reason}
        consent = {"cancel": cancel, "agreed": None if agreed is None else list(agreed)}
        document = self._server.call(
            MaintenanceDocument, "POST", "maintenance", body | consent, dry_run=dry_run
        )
        return read_maintenance(document)

    def end(self, user: str, maintenance_id: int, *, version: int | None = None) -> Maintenance:
        """End maintenance now, or call it off if it has not begun."""
        return self._server.call(
            Maintenance, "DELETE", f"maintenance/{maintenance_id}", version=version
        )

    def list(self, user: str) -> list[MaintenanceImpact]:
        """Return the current and the coming maintenance, with the bookings that each hits."""
        return list(map(read_maintenance, self._server.pages(MaintenanceDocument, "maintenance")))
