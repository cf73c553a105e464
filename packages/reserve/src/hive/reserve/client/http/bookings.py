"""The requests to a server for bookings, and for the runs in them."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import datetime

from hive.reserve.client.http.transport import Transport, for_server
from hive.reserve.domain.bookings import Booking
from hive.reserve.domain.requests import BookingChange, BookingRequest
from hive.reserve.domain.runs import BookedRun


class HttpBookings:
    """Implements `api.protocol.Bookings` with requests to a server."""

    def __init__(self, server: Transport) -> None:
        self._server = server

    def get(self, user: str, booking_id: int) -> Booking:
        """Return anyone's booking as it is now."""
        return self._server.get(Booking, f"bookings/{booking_id}")

    def create(self, user: str, request: BookingRequest) -> Booking:
        """Book all that was asked for, or else raise `RefusedError` and book nothing."""
        return self._server.call(Booking, "POST", "bookings", _for_server(request))

    def rebook(
        self,
        user: str,
        booking_id: int,
        request: BookingRequest,
        *,
        placed: Booking | None = None,
        spare_jobs: bool = False,
        version: int | None = None,
        reason: str | None = None,
    ) -> Booking:
        """Give an upcoming booking whatever the request gets. If refused, it stays as it is."""
        body = asdict(_for_server(request)) | {"placed": placed}
        return self._server.call(
            Booking,
            "PUT",
            f"bookings/{booking_id}",
            body,
            spare_jobs=spare_jobs,
            version=version,
            reason=reason,
        )

    def update(
        self,
        user: str,
        booking_id: int,
        wanted: BookingChange,
        *,
        spare_jobs: bool = False,
        version: int | None = None,
        reason: str | None = None,
    ) -> Booking:
        """Change a booking's times or texts. It keeps its GPUs."""
        return self._server.call(
            Booking,
            "PATCH",
            f"bookings/{booking_id}",
            wanted,
            spare_jobs=spare_jobs,
            version=version,
            reason=reason,
        )

    def cancel(
        self,
        user: str,
        booking_id: int,
        *,
        spare_jobs: bool = False,
        version: int | None = None,
        reason: str | None = None,
    ) -> Booking:
        """Cancel a booking, which remains in the history. Cancelling twice is harmless."""
        return self._server.call(
            Booking,
            "DELETE",
            f"bookings/{booking_id}",
            spare_jobs=spare_jobs,
            version=version,
            reason=reason,
        )

    def release(
        self,
        user: str,
        booking_id: int,
        *,
        on: Sequence[str] = (),
        count: int | None = None,
        spare_jobs: bool = False,
        version: int | None = None,
        reason: str | None = None,
    ) -> Booking:
        """Give back the selected GPUs, the last `count` of them, or else whatever is left."""
        body = {"on": for_server(on), "count": count}
        return self._server.call(
            Booking,
            "POST",
            f"bookings/{booking_id}/release",
            body,
            spare_jobs=spare_jobs,
            version=version,
            reason=reason,
        )

    def renew(self, user: str, booking_id: int) -> Booking:
        """Renew the lease of a booking that ends unless it is renewed."""
        return self._server.call(Booking, "POST", f"bookings/{booking_id}/renew")

    def list(
        self,
        user: str,
        *,
        everyone: bool = False,
        holder: str | None = None,
        past: bool = False,
        start: datetime | None = None,
        end: datetime | None = None,
    ) -> list[Booking]:
        """Return the bookings that hold a GPU between `start`, or now, and `end`."""
        return self._server.pages(
            Booking, "bookings", everyone=everyone, holder=holder, past=past, start=start, end=end
        )


class HttpRuns:
    """Implements `api.protocol.Runs` with requests to a server."""

    def __init__(self, server: Transport) -> None:
        self._server = server

    def save(self, user: str, booking_id: int, run: BookedRun) -> BookedRun:
        """Record a run before it starts, or what has become of it since."""
        return self._server.call(BookedRun, "POST", f"bookings/{booking_id}/runs", run)

    def list(self, user: str, booking_id: int) -> list[BookedRun]:
        """Return the booking's open runs and its latest ended ones, oldest first."""
        return self._server.pages(BookedRun, f"bookings/{booking_id}/runs")


def _for_server(request: BookingRequest) -> BookingRequest:
    return replace(request, on=for_server(request.on), exclude=for_server(request.exclude))
