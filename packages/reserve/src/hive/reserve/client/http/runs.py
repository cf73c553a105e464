"""The calls of `service.runs`, made to a server."""

from hive.reserve.client.http.transport import Transport
from hive.reserve.domain.runs import BookedRun


class RemoteRuns:
    def __init__(self, server: Transport) -> None:
        self._server = server

    def of(self, user: str, booking_id: int) -> list[BookedRun]:
        return self._server.pages(BookedRun, f"bookings/{booking_id}/runs")

    def save(self, user: str, booking_id: int, run: BookedRun) -> BookedRun:
        return self._server.call(BookedRun, "POST", f"bookings/{booking_id}/runs", run)
