"""Keeps a run and its booking in step: warns, extends, and ends the run with the booking."""

import itertools
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

from hive.core import HiveError, InputError, RefusedError, Run, block, format_duration, format_time
from hive.core.cli import note, warn
from hive.reserve.domain.bookings import Booking, needs_renewal, remaining
from hive.reserve.interface import AnyCalendar
from hive.reserve.service.values import MIN_DURATION, Change

WATCH_INTERVAL_S = 1.0
RETRY_INTERVAL = timedelta(seconds=30)
SHORTEST_EXTENSION = timedelta(minutes=1)

_LOOKS_BETWEEN_REMINDERS = 60


class Attendant:
    """The nodes themselves end the run at `end`, so that a suspended client overstays nothing."""

    def __init__(
        self,
        calendar: AnyCalendar,
        booking: Booking,
        nodes: Collection[str],
        *,
        warning: timedelta,
        extension: timedelta | None,
        only_in_use: bool = False,
    ) -> None:
        """`nodes` are the ids of the run's. `only_in_use` extends only GPUs with a process."""
        self._calendar = calendar
        self._booking = booking
        self._nodes = nodes
        self._warning = warning
        self._extension = extension
        self._only_in_use = only_in_use
        self._warned_of: datetime | None = None
        self._next_try = booking.as_of

    @property
    def end(self) -> datetime:
        """When the first of the run's nodes has no GPU left."""
        booking = self._booking
        holds = [hold for hold in booking.holds if not hold.cancelled]
        return min(
            max((h.end for h in holds if h.gpu.node_id == node), default=booking.start)
            for node in self._nodes
        )

    @property
    def time_left(self) -> timedelta:
        return self.end - self._booking.as_of

    def look(self) -> None:
        """Catch up with the calendar, and act if the end is near."""
        booking = self._booking
        # Seldom a write: a command that is suspended in mid-write would lock everyone out.
        renews = needs_renewal(booking, max(booking.as_of, datetime.now(UTC)))
        read = self._calendar.renew if renews else self._calendar.booking
        self._booking = booking = read(booking.user, booking.id)
        notice = min(self._warning, (self.end - booking.start) / 2)
        if timedelta() < self.time_left <= notice and booking.as_of >= self._next_try:
            self._near_the_end()

    @contextmanager
    def attending(self) -> Iterator[Callable[[Run], None]]:
        """Gives a function to call with the run."""
        finished, end = threading.Event(), self.end

        def start(run: Run) -> None:
            threading.Thread(target=self._attend, args=[run, end, finished], daemon=True).start()

        try:
            yield start
        finally:
            finished.set()

    def _attend(self, run: Run, limit: datetime, finished: threading.Event) -> None:
        looks = itertools.count(1)
        while not finished.wait(WATCH_INTERVAL_S):
            # An unreachable calendar or node must not end anyone's work.
            with suppress(HiveError, OSError):
                self.look()
                # Also now and then, for a rank that started late or had not when it was last told.
                is_due = self.end != limit or next(looks) % _LOOKS_BETWEEN_REMINDERS == 0
                if is_due and self.time_left > timedelta():
                    block(run.set_timeout(self.time_left))
                    limit = self.end
            if self.end < limit and self.time_left <= timedelta() and not finished.is_set():
                self._stop(run)
                return

    def _stop(self, run: Run) -> None:
        how = "was cancelled" if self._booking.state == "cancelled" else "ended early"
        note(f"Booking {self._booking.id} {how}, so its program is being ended.")
        with suppress(HiveError):  # The run's result says what became of its nodes.
            block(run.stop())

    def _near_the_end(self) -> None:
        before, name = self.end, f"Booking {self._booking.id}"
        obstacle = self._extend()
        if self.end > before:
            until = format_time(self.end)
            note(f"{name} was to end at {format_time(before)}, and is extended until {until}.")
            return
        self._next_try = self._booking.as_of + RETRY_INTERVAL
        if self._warned_of != before:
            self._warned_of = before
            left = format_duration(max(self.time_left, MIN_DURATION))
            warn(
                f"{name} ends in {left}, at {format_time(before)}. What runs on it then gets "
                f"SIGTERM, and later SIGKILL.\n{obstacle}"
            )

    def _extend(self) -> str:
        """By a whole extension, or else as much of one as fits. Returns what stood in the way."""
        by_hand = f"To keep it, run `hive reserve extend {self._booking.id} --by 1h`."
        if not (step := self._extension):
            return by_hand
        if self._only_in_use and not self._in_use():
            return f"Nothing is using its GPUs. {by_hand}"
        if not (refusal := self._extend_by(step)):
            return ""
        while (step := step / 2) >= SHORTEST_EXTENSION:
            self._extend_by(step)
        return refusal

    def _extend_by(self, step: timedelta) -> str | None:
        booking, whole_seconds = self._booking, step // MIN_DURATION * MIN_DURATION
        change = Change(extend_by=max(whole_seconds, MIN_DURATION))
        try:
            self._booking = self._calendar.change(booking.user, booking.id, change)
        except (RefusedError, InputError) as refusal:
            return refusal.message
        return None

    def _in_use(self) -> bool:
        """A GPU that cannot be read may well be."""
        gpus = {hold.gpu.id: hold.gpu.node for hold in remaining(self._booking)}
        found = self._calendar.overview(self._booking.user, on=sorted({*gpus.values()}))
        return bool(found.unread) or any(o.sighting.users for o in found.gpus if o.gpu.id in gpus)
