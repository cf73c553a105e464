"""The calendar as a library."""

from collections.abc import Sequence
from dataclasses import fields
from datetime import timedelta
from typing import Self

from hive.core import parse_duration
from hive.reserve.domain.bookings import Booking
from hive.reserve.service.calendar import Calendar
from hive.reserve.service.values import Request
from hive.reserve.wiring import current_user, open_calendar


def connect() -> "Client":
    """Open the calendar that the config names, as the current user."""
    return Client(open_calendar(), current_user())


class Client:
    """One user's access to a calendar. Threads may share one, and closing it is optional."""

    def __init__(self, calendar: Calendar, user: str) -> None:
        self._calendar = calendar
        self.user = user

    def book(
        self,
        count: int,
        *,
        duration: str | timedelta,
        on: str | Sequence[str] | None = None,
        exclude: str | Sequence[str] | None = None,
        title: str | None = None,
    ) -> "HeldBooking":
        """Book `count` GPUs of one node from now, or raise `RefusedError` and book none."""
        request = Request(
            count=count,
            duration=parse_duration(duration),
            on=_selectors(on),
            exclude=_selectors(exclude),
            title=title,
        )
        return HeldBooking(self._calendar.book(self.user, request), self)

    def booking(self, booking_id: int) -> Booking:
        """Anyone's booking, as it is now."""
        return self._calendar.booking(self.user, booking_id)

    def bookings(self, *, everyone: bool = False, past: bool = False) -> list[Booking]:
        """Your active and upcoming bookings. `past` adds the ended and the cancelled."""
        return self._calendar.bookings(self.user, everyone=everyone, past=past)

    def cancel(self, booking_id: int) -> Booking:
        return self._calendar.cancel(self.user, booking_id)

    def release(self, booking_id: int) -> Booking:
        """End a booking now, unless it is already over."""
        return self._calendar.release(self.user, booking_id)

    def close(self) -> None:
        """Close the connections. Bookings stay as they are."""
        self._calendar.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class HeldBooking(Booking):
    """A booking as it was just made. Leaving its `with` block releases it."""

    def __init__(self, booking: Booking, client: Client) -> None:
        super().__init__(**{field.name: getattr(booking, field.name) for field in fields(booking)})
        self._client = client

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.release(self.id)


def _selectors(given: str | Sequence[str] | None) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given or ())
