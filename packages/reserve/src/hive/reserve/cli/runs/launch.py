"""Starts a program on booked GPUs or attaches to it, with the folder and ports that it needs."""

import asyncio
import os
import secrets
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import KW_ONLY, dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from hive.core import (
    Connection,
    Connections,
    HiveError,
    InputError,
    Inventory,
    NodeError,
    Program,
    RefusedError,
    Run,
    RunSettings,
    Target,
    block,
    fold_names,
    format_size,
    format_time,
    load_inventory,
    load_settings,
    plural,
    select,
)
from hive.core.cli import (
    attach_to_run,
    forwarding,
    note,
    print_json,
    print_line,
    progress,
    run_attached,
    unwind_on_signals,
    warn,
)
from hive.reserve.api.documents import for_cli
from hive.reserve.api.documents.bookings import booking_document
from hive.reserve.cli.options import BookingFlags
from hive.reserve.cli.runs.guard import BookingGuard
from hive.reserve.cli.runs.watchdog import ReleaseWatchdog
from hive.reserve.cli.session import POLL_S, create_booking, opened, wait_until_started
from hive.reserve.cli.views import sentences
from hive.reserve.client.runs import release_if_ended
from hive.reserve.client.wait import retry_after_outage
from hive.reserve.domain.bookings import Booking, holds_by_node
from hive.reserve.domain.job_outcomes import NEVER_STARTED
from hive.reserve.domain.nodes import matching
from hive.reserve.domain.requests import MIN_DURATION, BookingRequest
from hive.reserve.domain.runs import BookedRun, RunRank, end_on
from hive.reserve.execution import folders
from hive.reserve.execution.snapshots import Snapshot, list_snapshot
from hive.reserve.execution.targets import booking_targets
from hive.reserve.settings import reserve_settings
from hive.reserve.wiring import refresh_inventory

SHELL = 'exec "${SHELL:-sh}"'


@contextmanager
def open_workspace(targets: Sequence[Target]) -> Iterator["RunWorkspace"]:
    """Yield a workspace for the targets, and close its connections and ports afterwards."""
    with ExitStack() as stack:
        pool = block(Connections().__aenter__())
        stack.callback(lambda: block(pool.__aexit__()))
        yield RunWorkspace(targets, pool, stack)


class RunWorkspace:
    """Provides the working folder and the forwarded ports that a run needs on its nodes."""

    def __init__(self, targets: Sequence[Target], pool: Connections, stack: ExitStack) -> None:
        self.targets = targets
        self.may_be_running = False
        """Whether the program may outlast the workspace, and so still needs its folder."""
        self._pool = pool
        self._stack = stack
        self._names = fold_names(target.node.name for target in targets)

    def in_shared_folder(self, program: Program) -> Program:
        """Return the program, set to run in the current folder if the nodes share it."""
        return replace(program, cwd=self._shared) if self._needs_folder(program) else program

    def check_folder(self, program: Program) -> None:
        """Raise an error if the current folder needs a snapshot and cannot have one."""
        self._snapshot(program)

    @contextmanager
    def in_current_folder(self, program: Program) -> Iterator[Program]:
        """Yield the program, set to run in the current folder or in an uploaded snapshot of it.

        The snapshot is removed afterwards, unless the program changed it or may still be running.
        """
        if not (snapshot := self._snapshot(program)):
            yield self.in_shared_folder(program)
            return
        size = f"{plural(len(snapshot.files), 'file')}, {format_size(snapshot.size)}"
        with progress(f"Uploading {size}"):
            copy = block(folders.upload(self._connections, snapshot))
        note(f"Running in a snapshot of this folder ({size}): ~/{copy.folder}")
        if snapshot.left_out_notice:
            note(snapshot.left_out_notice)
        try:
            yield replace(program, cwd=f"~/{copy.folder}")
        finally:
            if self.may_be_running or not block(
                folders.remove_if_unchanged(self._connections, copy)
            ):
                fetch = ["hive", "cluster", "get", "--on", self._names, copy.folder, "results"]
                verb = "writes" if self.may_be_running else "wrote"
                note(f"What it {verb} is kept in ~/{copy.folder}. Fetch it:\n  {shlex.join(fetch)}")

    def forward(self, forwards: Sequence[tuple[int, str, int | str]]) -> Callable[[Run], object]:
        """Listen on local ports until the workspace closes, and return a callback for the run.

        Once the callback has the run, the ports lead to those that the run owns on its first node.
        """
        if not forwards:
            return lambda _: None
        start = self._stack.enter_context(forwarding(self._connections[0], forwards))
        return lambda run: start(run.targets[0])

    @cached_property
    def _connections(self) -> list[Connection]:
        return block(self._connect())

    async def _connect(self) -> list[Connection]:
        return await asyncio.gather(*(self._pool.to(t.node, login=t.login) for t in self.targets))

    @cached_property
    def _shared(self) -> str | None:
        return block(folders.shared_folder(self._connections, Path.cwd()))

    def _needs_folder(self, program: Program) -> bool:
        named = program.cwd is not None or load_settings("run", RunSettings).cwd is not None
        return not named and not all(target.node.local for target in self.targets)

    def _snapshot(self, program: Program) -> Snapshot | None:
        if not self._needs_folder(program) or self._shared:
            return None
        if Path.home().resolve().is_relative_to(Path.cwd()):
            note(
                f"Your home folder is never uploaded, so the program runs in "
                f"your home folder on {self._names}."
            )
            return None
        return list_snapshot(Path.cwd(), limit_mib=reserve_settings().snapshot_limit)


@dataclass(frozen=True)
class Launch:
    """Starts a program or a shell on booked GPUs.

    Each method takes a request to book, or the id of an existing booking, and returns the program's
    exit status.
    """

    program: Program
    flags: BookingFlags
    _: KW_ONLY
    forwards: Sequence[tuple[int, str, int | str]]
    extend: bool
    detach: bool = False
    as_json: bool = False

    def run(self, source: BookingRequest | int) -> int:
        """Run the program, and release the booking afterwards if it was made for this run."""
        unwind_on_signals()
        if isinstance(source, int):
            return self._run(wait_until_started(own_booking(source)), self.flags.on, watchdog=None)
        watchdog = ReleaseWatchdog(opened()[1])
        booking = self._book(source, on_booked=watchdog.watch)
        try:
            return self._run(wait_until_started(booking), None, watchdog=watchdog)
        except BaseException:
            _release_if_unused(booking, watchdog)
            raise

    def shell(self, source: BookingRequest | int) -> int:
        """Open an interactive shell. A new booking is kept unless the shell fails to start."""
        if not os.isatty(0):
            raise InputError("A shell needs a terminal.", remedy="Use `hive reserve run`.")
        unwind_on_signals()
        is_new = isinstance(source, BookingRequest)
        booking = own_booking(source) if isinstance(source, int) else self._book(source)
        try:
            status = self._shell(wait_until_started(booking), None if is_new else self.flags.on)
        except (HiveError, KeyboardInterrupt, SystemExit):  # Not the OSError of a lost terminal.
            if is_new:
                _release(booking)
            raise
        if is_new and status == NEVER_STARTED:
            _release(booking)
        _note_kept_booking(booking)
        return status

    def _book(
        self, request: BookingRequest, *, on_booked: Callable[[int], None] | None = None
    ) -> Booking:
        """Book the GPUs, waiting for them if the flags say so.

        Only `run` passes `on_booked`, which is called with the booking's id before any wait.
        """

        def booked(booking: Booking) -> None:
            if on_booked:
                on_booked(booking.id)
                self._check_folder(booking)

        here = load_inventory().get("local")
        request = replace(request, prefer_node=here.id if here else None)
        booking = create_booking(
            request, wait=self.flags.wait or self.flags.earliest, on_booked=booked
        )
        if on_booked:
            on_booked(booking.id)
        note(sentences.confirmation(booking))
        return booking

    def _check_folder(self, booking: Booking) -> None:
        """Check the folder before waiting, so that one that is too large fails at once."""
        nodes = filter(None, map(load_inventory().by_id, holds_by_node(booking)))
        with suppress(NodeError), open_workspace([Target(node) for node in nodes]) as workspace:
            workspace.check_folder(self.program)

    def _run(
        self, booking: Booking, on: Sequence[str] | None, *, watchdog: ReleaseWatchdog | None
    ) -> int:
        """Run the program. A `watchdog` means that the booking is released when it ends."""
        targets = _targets(booking, on)
        with (
            open_workspace(targets) as workspace,
            workspace.in_current_folder(self.program) as program,
        ):
            if self.detach:
                return self._detach(booking, workspace, program, watchdog)
            return self._attach(booking, workspace, program, terminal=False, watchdog=watchdog)

    def _shell(self, booking: Booking, on: Sequence[str] | None) -> int:
        first, *others = _targets(booking, on)
        hint = " Add --on NODE for another of its nodes." if others else ""
        note(f"Entering booking {booking.id} on {first.node.name}.{hint}")
        # A login resets PATH, which would undo a setup line, the user's own environment on this
        # machine, and the sandbox's nvidia-smi.
        keeps_path = self.program.setup or first.node.local or booking.holds[0].gpu.simulated
        login = "" if keeps_path else " -l"
        with open_workspace([first]) as workspace:
            program = workspace.in_shared_folder(replace(self.program, command=SHELL + login))
            return self._attach(booking, workspace, program, terminal=True)

    def _attach(
        self,
        booking: Booking,
        workspace: RunWorkspace,
        program: Program,
        *,
        terminal: bool,
        watchdog: ReleaseWatchdog | None = None,
    ) -> int:
        forward_to = workspace.forward(self.forwards)
        guard = self._record(booking, workspace, terminal=terminal, releases=bool(watchdog))
        workspace.may_be_running = True
        with guard.following() as follow:
            result = run_attached(
                _with_expiry(workspace.targets, guard),
                _in_booking(program, booking),
                distributed=guard.run.distributed,
                as_json=self.as_json,
                terminal=terminal,
                on_start=lambda run: (forward_to(run), follow(run)),
                run_id=guard.run.id,
            )
        workspace.may_be_running = not guard.conclude(result)
        if watchdog and guard.run.ended:
            watchdog.dismiss()
        return result.exit_code

    def _detach(
        self,
        booking: Booking,
        workspace: RunWorkspace,
        program: Program,
        watchdog: ReleaseWatchdog | None,
    ) -> int:
        guard = self._record(booking, workspace, terminal=False, releases=bool(watchdog))
        run, targets = guard.run, _with_expiry(workspace.targets, guard)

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

        workspace.may_be_running = True
        with progress("Starting"):
            block(start())
        if watchdog:
            watchdog.dismiss()
        if self.as_json:
            print_json({"run": run.id, "booking": for_cli(booking_document(booking))})
        else:
            print_line(f"booking:{booking.id}")
        note(f"Started run:{run.id}. Follow it with `hive reserve attach booking:{booking.id}`.")
        guard.warn_if_unwatched()
        return 0

    def _record(
        self, booking: Booking, workspace: RunWorkspace, *, terminal: bool, releases: bool
    ) -> BookingGuard:
        """Record the run before it starts on any node, so that the watcher knows every run."""
        settings, targets = reserve_settings(), workspace.targets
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
        guard = BookingGuard(opened()[0], booking, run)
        while True:
            with retry_after_outage():
                guard.refresh()
                if guard.time_left.total_seconds() <= 0:
                    message = f"Booking {booking.id} was over before its program could start."
                    raise RefusedError(message)
                guard.record(replace(run, timer_end=guard.end))
                return guard
            time.sleep(POLL_S)


def _with_expiry(targets: Sequence[Target], guard: BookingGuard) -> list[Target]:
    """Return the targets, set to expire when the booking ends.

    The expiry is the time left added to this machine's clock, which may be wrong. The targets'
    claims are dropped, since this run is recorded already.
    """
    end = datetime.now(UTC) + max(guard.time_left, MIN_DURATION)
    return [replace(target, expires_at=end, claim=None) for target in targets]


def _in_booking(program: Program, booking: Booking) -> Program:
    return replace(program, env={"HIVE_BOOKING": str(booking.id), **program.env})


def _release_if_unused(booking: Booking, watchdog: ReleaseWatchdog) -> None:
    """Release the booking after an error if that is safe, or leave it to the watchdog."""
    with suppress(HiveError):
        if release_if_ended(*opened(), booking.id):
            watchdog.dismiss()


def own_booking(booking_id: int) -> Booking:
    """Return a booking, or raise `RefusedError` if it belongs to another user."""
    calendar, user = opened()
    booking = calendar.bookings.get(user, booking_id)
    if booking.user != user:
        raise RefusedError(
            f"Booking {booking_id} is {booking.user}'s.", remedy="`hive reserve list` shows yours."
        )
    return booking


def _targets(booking: Booking, on: Sequence[str] | None) -> list[Target]:
    refresh_inventory()
    targets = booking_targets(booking, load_inventory())
    if not on:
        return targets
    if not (ids := matching(sentences.held_gpus(booking), select(on))):
        raise InputError(f"Booking {booking.id} holds only {sentences.gpus_of(booking)}.")
    parts = (replace(t, devices=tuple(d for d in t.devices or () if d in ids)) for t in targets)
    return [part for part in parts if part.devices]


def _release(booking: Booking) -> None:
    """Release a shell's new booking, unless something that it started may still be running."""
    calendar, user = opened()
    try:
        if all(run.ended for run in calendar.runs.list(user, booking.id)):
            calendar.bookings.release(user, booking.id)
    except HiveError as error:  # This must not hide the program's exit status.
        warn(f"Booking {booking.id} could not be released. {error.message}")


def _note_kept_booking(booking: Booking) -> None:
    with suppress(HiveError, OSError):
        current = own_booking(booking.id)
        belongs_to_a_job = (current.title or "").startswith("job:")
        if current.state == "active" and not belongs_to_a_job:
            note(
                f"Booking {current.id} is still yours, until {format_time(current.end)}.\n"
                f"  Enter it again: hive reserve shell booking:{current.id}\n"
                f"  Give it back:   hive reserve release {current.id}"
            )


def attach(
    booking_id: int,
    *,
    tail: int | None,
    forwards: Sequence[tuple[int, str, int | str]],
    as_json: bool,
) -> int:
    """Follow the booking's newest run to its end, and return its exit status."""
    booking, run = own_booking(booking_id), _newest_run(booking_id)
    refresh_inventory()
    with progress("Looking for the run"):
        nodes = filter(None, map(load_inventory().by_id, run.node_ids))
        targets = select(f"run:{run.id}", inventory=Inventory(nodes))
    if run.ended:
        return attach_to_run(run.id, tail=tail, as_json=as_json).exit_code
    guard = BookingGuard(opened()[0], booking, run)
    try:
        with open_workspace(targets) as workspace, guard.following() as follow:
            forward_to = workspace.forward(forwards)
            result = attach_to_run(
                run.id,
                tail=tail,
                as_json=as_json,
                on_start=lambda live_run: (forward_to(live_run), follow(live_run)),
            )
    except KeyboardInterrupt:
        note(f"The program keeps running. `hive reserve release booking:{booking_id}` ends it.")
        guard.warn_if_unwatched()
        raise
    guard.conclude(result)
    return result.exit_code


def _newest_run(booking_id: int) -> BookedRun:
    """Return the newest run that has not ended, or else the last one.

    Shells are skipped, since they have no output to follow.
    """
    calendar, user = opened()
    runs = [run for run in calendar.runs.list(user, booking_id) if not run.only_in_use]
    if not runs:
        raise InputError(
            f"No program was started in booking {booking_id}.",
            remedy="`hive reserve logs -f` follows a job.",
        )
    *others, newest = [run for run in runs if not run.ended] or runs[-1:]
    if others:
        names = ", ".join(other.id for other in others)
        note(f"Following run:{newest.id}. `hive cluster attach` follows the others: {names}.")
    return newest
