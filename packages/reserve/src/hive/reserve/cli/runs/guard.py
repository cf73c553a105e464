"""Keeps a run and its booking in step by warning, extending, and stopping the run at the end."""

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timedelta

from hive.core import HiveError, Run, RunResult, block, format_duration, format_time
from hive.core.cli import note, warn
from hive.reserve.api.protocol import Calendar
from hive.reserve.client.runs import has_ended, states_of, watcher_problem
from hive.reserve.domain.bookings import Booking, remaining
from hive.reserve.domain.requests import MIN_DURATION, BookingChange
from hive.reserve.domain.runs import (
    BookedRun,
    end_on,
    extend_as_far_as_fits,
    is_near_its_end,
    outlived_by,
    was_cut_short,
    why_it_ends_early,
)
from hive.reserve.execution.ranks import NodeTimers
from hive.reserve.service import descriptions

WATCH_INTERVAL_S = 1.0
RETRY_INTERVAL = timedelta(seconds=30)

_POLLS_BETWEEN_TIMER_RESETS = 60
_AMBIGUOUS_EXIT_CODES = (255, 137)
"""Exit codes that a lost node or a killed supervisor also gives while the program is alive."""


class BookingGuard:
    """Follows a booking while a program runs in it, and keeps the nodes' timers in step.

    The timers on the nodes end the run at `end`, so a suspended client cannot overstay the booking.
    """

    def __init__(self, calendar: Calendar, booking: Booking, run: BookedRun) -> None:
        self.run = run
        self._calendar = calendar
        self._booking = booking
        self._timers = NodeTimers()
        self._warned_of: datetime | None = None
        self._warned_of_timer: datetime | None = None
        # The program never gets the GPUs that were given back before it starts.
        self._known_ends = {h.gpu.id: h.end for h in booking.holds if not h.outlasts(booking.as_of)}
        self._has_explained = False
        self._last_try: datetime | None = None

    @property
    def end(self) -> datetime:
        """The time at which the first of the run's nodes has no booked GPU left."""
        return end_on(self._booking, self.run.node_ids)

    @property
    def time_left(self) -> timedelta:
        """The time until `end`, by the calendar's clock when the booking was last read."""
        return self.end - self._booking.as_of

    def refresh(self) -> None:
        """Reread the booking, and extend it or warn if its end is near."""
        self._reload_booking()
        self._warn_of_lost_gpus()
        now = self._booking.as_of
        may_try = not self._last_try or abs(now - self._last_try) >= RETRY_INTERVAL
        # If the node never took the last extension, its timer has ended the program by now.
        has_timed_out = self.run.timer_end < min(now, self.end)
        if may_try and not has_timed_out and is_near_its_end(self.run, self._booking):
            self._extend_or_warn()

    def _reload_booking(self) -> None:
        self._booking = self._calendar.bookings.get(self._booking.user, self._booking.id)

    def _warn_of_lost_gpus(self) -> None:
        """Warn once of each GPU that the booking loses while the program goes on."""
        lost = outlived_by(self.run, self._booking)
        newly_lost = [hold for hold in lost if self._known_ends.get(hold.gpu.id) != hold.end]
        if newly_lost and self.time_left > timedelta():
            self._known_ends |= {hold.gpu.id: hold.end for hold in newly_lost}
            warn(
                f"Booking {self._booking.id} loses {descriptions.ends(newly_lost, format_time)}, "
                f"which does not end its program.\n{descriptions.LEAVE_LOST_GPUS}"
            )

    def record(self, run: BookedRun) -> None:
        """Save the run in the calendar, and make it the guard's current run."""
        self._calendar.runs.save(self._booking.user, self._booking.id, run)
        self.run = run

    @contextmanager
    def following(self) -> Iterator[Callable[[Run], None]]:
        """Yield a callback that starts guarding a run in a thread, until the block ends."""
        finished = threading.Event()

        def start(run: Run) -> None:
            threading.Thread(target=self._follow, args=[run, finished], daemon=True).start()

        try:
            yield start
        finally:
            finished.set()

    def conclude(self, result: RunResult) -> bool:
        """Record that the run has ended if that is certain, and return whether it is."""
        booking_id, is_over = self._booking.id, False
        with suppress(HiveError):
            is_over = all(r.exit_code not in _AMBIGUOUS_EXIT_CODES for r in result) or has_ended(
                self.run
            )
        if not is_over:
            note(f"Booking {booking_id} stays yours, since its program may be running.")
            if not self.run.only_in_use:
                note(f"Follow it again with `hive reserve attach booking:{booking_id}`.")
            self.warn_if_unwatched()
            return False
        if result.exit_code:
            self._explain_failure()
        try:
            self.record(replace(self.run, ended=True))
        except HiveError as error:  # This must not hide the program's exit status.
            if self.run.releases:
                warn(f"Booking {booking_id} cannot be released yet. {error.message}")
        return True

    def warn_if_unwatched(self) -> None:
        """Tell a user who leaves the run if no watcher will extend its booking."""
        with suppress(HiveError):
            if problem := watcher_problem(self._calendar, self._booking.user, self.run.node_ids):
                warn(
                    f"{problem} Nothing will extend booking {self._booking.id}, so its program is "
                    f"ended at {format_time(self.end)} unless you attach or extend the booking."
                )

    def _explain_failure(self) -> None:
        """Say so if the run has failed because the watcher or the holder ended its booking."""
        with suppress(HiveError):
            self._reload_booking()
            is_cut_short = was_cut_short(self.run, self._booking) and not self._has_explained
            if is_cut_short and any(state.stopped for state in states_of(self.run)):
                self._explain()

    def _follow(self, run: Run, finished: threading.Event) -> None:
        polls = itertools.count(1)
        while not finished.wait(WATCH_INTERVAL_S):
            # An unreachable calendar or node must not end anyone's work.
            with suppress(HiveError, OSError):
                self.refresh()
                if next(polls) % _POLLS_BETWEEN_TIMER_RESETS == 0:
                    self._timers.forget()  # A rank may have started since the timers were set.
                if self.time_left > timedelta() and not finished.is_set():
                    self._move_timers(run)
                elif was_cut_short(self.run, self._booking) and not finished.is_set():
                    self._stop(run)
                    return

    def _stop(self, run: Run) -> None:
        """Stop the run, unless its booking was released because it had ended."""
        recorded = self._calendar.runs.list(self._booking.user, self._booking.id)
        if not any(saved.id == run.id and saved.ended for saved in recorded):
            self._explain()
            with suppress(HiveError):  # The run's result says what became of its nodes.
                block(run.stop())

    def _move_timers(self, run: Run) -> None:
        end = self.end
        try:
            block(self._timers.ensure_set(self.time_left, run.set_expiry))
        except HiveError as error:
            if end not in (self.run.timer_end, self._warned_of_timer):
                self._warned_of_timer = end
                warn(
                    f"The program may still end at {format_time(self.run.timer_end)}, since its "
                    f"node has not taken the booking's new end. hive keeps trying.\n{error.message}"
                )
            raise
        if end != self.run.timer_end:
            self.record(replace(self.run, timer_end=end))

    def _explain(self) -> None:
        self._has_explained = True
        how = "was cancelled" if self._booking.state == "cancelled" else "ended early"
        if remaining(self._booking):
            how = "has no GPU left on one of the run's nodes"
        note(f"Booking {self._booking.id} {how}, which ends its program.")

    def _extend_or_warn(self) -> None:
        before, name = self.end, f"Booking {self._booking.id}"
        obstacle = self._extend()
        if self.end > before:
            until = format_time(self.end)
            note(f"{name} was to end at {format_time(before)}, and is extended until {until}.")
            return
        self._last_try = self._booking.as_of
        if self._warned_of != before:
            self._warned_of = before
            left = format_duration(max(self.time_left, MIN_DURATION))
            event = f"{name} ends" if before == self._booking.end else f"{name} loses a node"
            warn(
                f"{event} in {left}, at {format_time(before)}. What runs on it then gets "
                f"SIGTERM, and later SIGKILL.\n{obstacle}"
            )

    def _extend(self) -> str | None:
        """Extend the booking by a full step, or by as much of one as fits.

        Return the reason that it could not be extended, if there is one.
        """
        if obstacle := why_it_ends_early(self.run, self._booking):
            return obstacle
        by_hand = f"To keep it, run `hive reserve extend {self._booking.id} --by 1h`."
        if not self.run.extension:
            return by_hand
        if self.run.only_in_use and not self._in_use():
            return f"Nothing is using its GPUs. {by_hand}"
        return extend_as_far_as_fits(self._extend_by, self.run.extension)

    def _extend_by(self, step: timedelta) -> None:
        booking = self._booking
        self._booking = self._calendar.bookings.update(
            booking.user, booking.id, BookingChange(extend_by=step)
        )

    def _in_use(self) -> bool:
        """Return whether any booked GPU is in use. One that cannot be read counts as in use."""
        gpus = {hold.gpu.id: hold.gpu.node for hold in remaining(self._booking)}
        overview = self._calendar.nodes.overview(self._booking.user, on=sorted({*gpus.values()}))
        return bool(overview.unread) or any(
            entry.sighting.users for entry in overview.gpus if entry.gpu.id in gpus
        )
