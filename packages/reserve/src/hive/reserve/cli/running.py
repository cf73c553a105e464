"""`hive reserve run` and `shell`: a program on booked GPUs, which does not outlive the booking."""

import os
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from datetime import UTC, datetime

from hive.core import (
    Connections,
    HiveError,
    InputError,
    NodeError,
    Program,
    RefusedError,
    Run,
    RunSettings,
    Target,
    block,
    format_time,
    load_inventory,
    load_settings,
    select,
)
from hive.core.cli import (
    note,
    print_json,
    print_line,
    progress,
    run_attached,
    unwind_on_signals,
    warn,
)
from hive.reserve.cli import documents, wording
from hive.reserve.cli.attendant import BookingGuard
from hive.reserve.cli.keeper import Keeper
from hive.reserve.cli.options import BookingFlags
from hive.reserve.cli.session import opened
from hive.reserve.cli.visit import Visit, visiting
from hive.reserve.cli.waiting import POLL_S, obtain, started
from hive.reserve.client.runs import release_if_ended
from hive.reserve.client.wait import outlasting_an_outage
from hive.reserve.domain.bookings import Booking, holds_by_node
from hive.reserve.domain.job_outcomes import NEVER_STARTED
from hive.reserve.domain.nodes import matching
from hive.reserve.domain.requests import MIN_DURATION, BookingRequest
from hive.reserve.domain.runs import BookedRun, RunRank, end_on
from hive.reserve.execution.targets import targets_of
from hive.reserve.settings import reserve_settings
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
    detach: bool = False
    as_json: bool = False

    def run(self, source: BookingRequest | int) -> int:
        unwind_on_signals()
        if isinstance(source, int):
            return self._run(started(own_booking(source)), self.flags.on, keeper=None)
        keeper = Keeper(opened()[1])
        booking = self._book(source, on_booked=keeper.keep)
        try:
            return self._run(started(booking), None, keeper=keeper)
        except BaseException:
            _release_if_unused(booking, keeper)
            raise

    def shell(self, source: BookingRequest | int) -> int:
        if not os.isatty(0):
            raise InputError("A shell needs a terminal.", remedy="Use `hive reserve run`.")
        unwind_on_signals()
        is_new = isinstance(source, BookingRequest)
        booking = own_booking(source) if isinstance(source, int) else self._book(source)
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

    def _book(
        self, request: BookingRequest, *, on_booked: Callable[[int], None] | None = None
    ) -> Booking:
        """`on_booked` is for a run, and gets the booking's id before any wait for it."""

        def booked(booking: Booking) -> None:
            if on_booked:
                on_booked(booking.id)
                self._check_folder(booking)

        here = load_inventory().get("local")
        request = replace(request, prefer_node=here.id if here else None)
        booking = obtain(request, wait=self.flags.wait or self.flags.earliest, on_booked=booked)
        if on_booked:
            on_booked(booking.id)
        note(wording.confirmation(booking))
        return booking

    def _check_folder(self, booking: Booking) -> None:
        """Nobody should wait for hours to learn that their folder is too large."""
        nodes = filter(None, map(load_inventory().by_id, holds_by_node(booking)))
        with suppress(NodeError), visiting([Target(node) for node in nodes]) as visit:
            visit.check_folder(self.program)

    def _run(self, booking: Booking, on: Sequence[str] | None, *, keeper: Keeper | None) -> int:
        """Run the program. With a `keeper`, its booking was made for it, and is released."""
        targets = _targets(booking, on)
        with visiting(targets) as visit, visit.in_my_folder(self.program) as program:
            if self.detach:
                return self._detach(booking, visit, program, keeper)
            return self._attach(booking, visit, program, terminal=False, keeper=keeper)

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

    def _attach(
        self,
        booking: Booking,
        visit: Visit,
        program: Program,
        *,
        terminal: bool,
        keeper: Keeper | None = None,
    ) -> int:
        forward_to = visit.forward(self.forwards)
        attendant = self._record(booking, visit, terminal=terminal, releases=bool(keeper))
        visit.may_be_running = True
        with attendant.attending() as attend:
            result = run_attached(
                _until_the_end(visit.targets, attendant),
                _in_booking(program, booking),
                distributed=attendant.run.distributed,
                as_json=self.as_json,
                terminal=terminal,
                on_start=lambda run: (forward_to(run), attend(run)),
                run_id=attendant.run.id,
            )
        visit.may_be_running = not attendant.conclude(result)
        if keeper and attendant.run.ended:
            keeper.dismiss()
        return result.exit_code

    def _detach(
        self, booking: Booking, visit: Visit, program: Program, keeper: Keeper | None
    ) -> int:
        attendant = self._record(booking, visit, terminal=False, releases=bool(keeper))
        run, targets = attendant.run, _until_the_end(visit.targets, attendant)

        async def start() -> None:
            async with Connections() as connections:
                await Run.start(
                    connections,
                    targets,
                    _in_booking(program, booking),
                    detach=True,
                    distributed=run.distributed,
                    run_id=run.id,
                )

        visit.may_be_running = True
        with progress("Starting"):
            block(start())
        if keeper:
            keeper.dismiss()
        if self.as_json:
            print_json({"run": run.id, "booking": documents.booking(booking)})
        else:
            print_line(f"booking:{booking.id}")
        note(f"Started run:{run.id}. Follow it with `hive reserve attach booking:{booking.id}`.")
        attendant.warn_if_unwatched()
        return 0

    def _record(
        self, booking: Booking, visit: Visit, *, terminal: bool, releases: bool
    ) -> BookingGuard:
        """Record the run before any node hears of it, so that the watcher knows of all that run."""
        settings, targets = reserve_settings(), visit.targets
        run = BookedRun(
            id=secrets.token_hex(5),
            ranks=tuple(RunRank(rank=rank, node_id=t.node.id) for rank, t in enumerate(targets)),
            timer_end=end_on(booking, [target.node.id for target in targets]),
            grace=load_settings("run", RunSettings).grace,
            distributed=len(targets) > 1,
            releases=releases,
            extension=settings.extension if self.extend else None,
            warning=settings.end_warning,
            only_in_use=terminal,
        )
        attendant = BookingGuard(opened()[0], booking, run)
        while True:
            with outlasting_an_outage():
                attendant.look()
                if attendant.time_left.total_seconds() <= 0:
                    message = f"Booking {booking.id} was over before its program could start."
                    raise RefusedError(message)
                attendant.record(replace(run, timer_end=attendant.end))
                return attendant
            time.sleep(POLL_S)


def _until_the_end(targets: Sequence[Target], attendant: BookingGuard) -> list[Target]:
    """Return the targets with the booking's end by this machine's clock, which may be wrong.

    They lose their claim, since this run is recorded already.
    """
    end = datetime.now(UTC) + max(attendant.time_left, MIN_DURATION)
    return [replace(target, expires_at=end, claim=None) for target in targets]


def _in_booking(program: Program, booking: Booking) -> Program:
    return replace(program, env={"HIVE_BOOKING": str(booking.id), **program.env})


def _release_if_unused(booking: Booking, keeper: Keeper) -> None:
    """After an error, release the booking now if that is safe. Otherwise the keeper will."""
    with suppress(HiveError):
        if release_if_ended(*opened(), booking.id):
            keeper.dismiss()


def own_booking(booking_id: int) -> Booking:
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
    """Release a shell's new booking, unless something that it started may be going on."""
    calendar, user = opened()
    try:
        if all(run.ended for run in calendar.runs.of(user, booking.id)):
            calendar.release(user, booking.id)
    except HiveError as error:  # The program's status matters more.
        warn(f"Booking {booking.id} could not be released. {error.message}")


def _say_what_is_kept(booking: Booking) -> None:
    with suppress(HiveError, OSError):
        kept = own_booking(booking.id)
        belongs_to_a_job = (kept.title or "").startswith("job:")
        if kept.state == "active" and not belongs_to_a_job:
            note(
                f"Booking {kept.id} is still yours, until {format_time(kept.end)}.\n"
                f"  Enter it again: hive reserve shell booking:{kept.id}\n"
                f"  Give it back:   hive reserve release {kept.id}"
            )
