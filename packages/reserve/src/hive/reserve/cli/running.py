"""`hive reserve run` and `shell`: a program on booked GPUs, which does not outlive the booking."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace

from hive.core import (
    HiveError,
    InputError,
    NodeError,
    Program,
    RefusedError,
    Target,
    format_time,
    load_inventory,
    select,
)
from hive.core.cli import note, run_attached, unwind_on_signals, warn
from hive.reserve.cli import wording
from hive.reserve.cli.attendant import Attendant
from hive.reserve.cli.keeper import keeping
from hive.reserve.cli.options import BookingFlags
from hive.reserve.cli.session import opened
from hive.reserve.cli.visit import Visit, visiting
from hive.reserve.cli.waiting import obtain, started
from hive.reserve.domain.bookings import Booking, holds_by_node
from hive.reserve.domain.devices import matching
from hive.reserve.domain.verdicts import NEVER_STARTED
from hive.reserve.service.values import MIN_DURATION, Request
from hive.reserve.settings import reserve_settings
from hive.reserve.targets import targets_of
from hive.reserve.wiring import refresh_inventory

SHELL = 'exec "${SHELL:-sh}"'


@dataclass(frozen=True)
class Launch:
    """Its methods take what to book, or a booking's id, and give the program's exit status."""

    program: Program
    flags: BookingFlags
    _: KW_ONLY
    forwards: Sequence[tuple[int, str, int | str]]
    extend: bool
    as_json: bool = False

    def run(self, source: Request | int) -> int:
        unwind_on_signals()
        if isinstance(source, int):
            return self._run(started(_own(source)), self.flags.on)
        booking = self._book(replace(source, leased=True))
        try:
            with keeping(booking.user, booking.id):
                return self._run(started(booking), None)
        finally:
            _release(booking)

    def shell(self, source: Request | int) -> int:
        if not os.isatty(0):
            raise InputError("A shell needs a terminal.", remedy="Use `hive reserve run`.")
        unwind_on_signals()
        is_new = isinstance(source, Request)
        booking = _own(source) if isinstance(source, int) else self._book(source, copies=False)
        try:
            status = self._shell(started(booking), None if is_new else self.flags.on)
        except (HiveError, KeyboardInterrupt, SystemExit):  # Not the OSError of a lost terminal.
            if is_new:
                _release(booking)
            raise
        if is_new and status == NEVER_STARTED:
            _release(booking)
        _say_what_is_kept(booking)
        return status

    def _book(self, request: Request, *, copies: bool = True) -> Booking:
        here = load_inventory().get("local")
        request = replace(request, prefer_node=here.id if here else None)
        check = self._check_folder if copies else None
        booking = obtain(request, wait=self.flags.wait or self.flags.earliest, on_booked=check)
        note(wording.confirmation(booking))
        return booking

    def _check_folder(self, booking: Booking) -> None:
        """Nobody should wait for hours to learn that their folder is too large."""
        nodes = filter(None, map(load_inventory().by_id, holds_by_node(booking)))
        with suppress(NodeError), visiting([Target(node) for node in nodes]) as visit:
            visit.check_folder(self.program)

    def _run(self, booking: Booking, on: Sequence[str] | None) -> int:
        targets = _targets(booking, on)
        with visiting(targets) as visit, visit.in_my_folder(self.program) as program:
            return self._attach(booking, visit, program, terminal=False)

    def _shell(self, booking: Booking, on: Sequence[str] | None) -> int:
        first, *others = _targets(booking, on)
        hint = " Add --on NODE for another of its nodes." if others else ""
        note(f"Entering booking {booking.id} on {first.node.name}.{hint}")
        # A login resets PATH, which would undo a setup line, the user's own environment on this
        # machine, and the sandbox's nvidia-smi.
        keeps_path = self.program.setup or first.node.local or booking.holds[0].gpu.simulated
        login = "" if keeps_path else " -l"
        with visiting([first]) as visit:
            program = visit.in_shared_folder(replace(self.program, command=SHELL + login))
            return self._attach(booking, visit, program, terminal=True)

    def _attach(self, booking: Booking, visit: Visit, program: Program, *, terminal: bool) -> int:
        forward_to = visit.forward(self.forwards)
        settings = reserve_settings()
        attendant = Attendant(
            opened()[0],
            booking,
            [target.node.id for target in visit.targets],
            warning=settings.end_warning,
            extension=settings.extension if self.extend else None,
            only_in_use=terminal,
        )
        attendant.look()
        if attendant.time_left.total_seconds() <= 0:
            raise RefusedError(f"Booking {booking.id} was over before its program could start.")
        with attendant.attending() as attend:
            return run_attached(
                visit.targets,
                replace(program, env={"HIVE_BOOKING": str(booking.id), **program.env}),
                distributed=len(visit.targets) > 1,
                timeout=max(attendant.time_left, MIN_DURATION),
                as_json=self.as_json,
                terminal=terminal,
                on_start=lambda run: (forward_to(run), attend(run)),
            ).exit_code


def _own(booking_id: int) -> Booking:
    calendar, user = opened()
    booking = calendar.booking(user, booking_id)
    if booking.user != user:
        raise RefusedError(
            f"Booking {booking_id} is {booking.user}'s.", remedy="`hive reserve list` shows yours."
        )
    return booking


def _targets(booking: Booking, on: Sequence[str] | None) -> list[Target]:
    refresh_inventory()
    targets = targets_of(booking, load_inventory())
    if not on:
        return targets
    if not (ids := matching(wording.held_gpus(booking), select(on))):
        raise InputError(f"Booking {booking.id} holds only {wording.gpus_of(booking)}.")
    parts = (replace(t, devices=tuple(d for d in t.devices or () if d in ids)) for t in targets)
    return [part for part in parts if part.devices]


def _release(booking: Booking) -> None:
    try:
        opened()[0].release(booking.user, booking.id)
    except HiveError as error:  # The program's status matters more.
        warn(f"Booking {booking.id} could not be released. {error.message}")


def _say_what_is_kept(booking: Booking) -> None:
    with suppress(HiveError, OSError):
        if (kept := _own(booking.id)).state == "active":
            note(
                f"Booking {kept.id} is still yours, until {format_time(kept.end)}.\n"
                f"  Enter it again: hive reserve shell booking:{kept.id}\n"
                f"  Give it back:   hive reserve release {kept.id}"
            )
