"""The commands that create, change, list and export bookings."""

import enum
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from hive.core import HiveError, InputError, atomic_write, did_you_mean, format_time, plural
from hive.core.cli import (
    Except,
    Json,
    On,
    new_app,
    note,
    print_json,
    print_line,
    print_table,
    progress,
    spread_flags,
    warn,
)
from hive.reserve.api.documents import for_cli
from hive.reserve.api.documents.bookings import booking_document
from hive.reserve.cli.options import (
    At,
    BookingFlags,
    BookingId,
    BookingOrJob,
    Description,
    Earliest,
    For,
    IfVersion,
    Memory,
    Model,
    Reason,
    Until,
    argument,
    check_one_end,
    duration_from,
    end_from,
    option,
    time_from,
)
from hive.reserve.cli.session import note_calendar_name, opened
from hive.reserve.cli.views import sentences
from hive.reserve.client.clock import read_past_time
from hive.reserve.client.references import booking_id_of, booking_id_to_extend, is_bare, named_job
from hive.reserve.domain.bookings import Booking, Hold, remaining
from hive.reserve.domain.nodes import fold_gpus
from hive.reserve.domain.requests import BookingChange, BookingRequest, parse_booking_id

app = new_app()


@app.command()
@spread_flags
def book(
    flags: BookingFlags,
    count: Annotated[
        int | None,
        argument(
            "[N]", "The number of GPUs on each node. Leave it out to book all that --on names."
        ),
    ] = None,
    holder: Annotated[
        str | None, option("--user", "NAME", "Book for this user. Only admins may do so.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Book GPUs. The word `book` may be left out.

    Example: hive reserve 2 --for 4h --at "tomorrow 9:00" --gpu-model a100
    """
    from hive.reserve.cli.session import create_booking

    booking = create_booking(replace(flags.request(count), holder=holder), wait=flags.wait)
    _print_result(booking, sentences.confirmation(booking), as_json=as_json)
    if holder:
        _warn_unless_user(holder)
    if not as_json:
        note_calendar_name()
        name = f"booking:{booking.id}"
        note(
            f"Use it with `hive reserve shell {name}`, or `--on {name}`.\n"
            f"Give it back with `hive reserve release {booking.id}`."
        )


def _warn_unless_user(name: str) -> None:
    """Warn of a possible typo if `name` is not a known user.

    It is not an error, because anyone can hold a booking without being added.
    """
    calendar, user = opened()
    users = [known_user.name for known_user in calendar.rules.get(user).users]
    if name not in users:
        warn(
            f"The booking is for '{name}', who is not among the users. "
            f"{did_you_mean(name, users) or ''}"
        )


@app.command()
def extend(
    booking: BookingOrJob,
    duration: Annotated[str | None, option("--by", "DURATION", "How much time to add.")] = None,
    until: Annotated[str | None, option("--until", "TIME", "The new end time.")] = None,
    reason: Reason = None,
    version: IfVersion = None,
    as_json: Json = False,
) -> None:
    """Keep a booking's GPUs for longer, or give a running job more time.

    Example: hive reserve extend 12 --by 2h
    """
    if (duration is None) == (until is None):
        raise InputError("Give either --by or --until.", remedy="For example, --by 2h.")
    change = BookingChange(extend_by=duration_from(duration))
    calendar, user = opened()
    before = calendar.bookings.get(user, booking_id_to_extend(calendar, user, booking))
    if end := end_from(until, before.end):
        if end < before.end:
            raise InputError(
                f"Booking {before.id} already lasts {sentences.period(None, before.end)}.",
                remedy=f"To shorten it, use `hive reserve move {before.id} --until TIME`.",
            )
        change = BookingChange(end=end)
    after = _update_booking(before.id, change, spare_jobs=True, version=version, reason=reason)
    job_suffix = f" of {booking.strip()}" if "job:" in booking else ""
    sentence = f"Extended booking {after.id}{job_suffix}: {sentences.holding(after)}."
    _print_result(after, sentence, as_json=as_json)


@app.command()
def move(
    booking: BookingId,
    at: At = None,
    duration: For = None,
    until: Until = None,
    earliest: Earliest = False,
    model: Model = None,
    min_memory: Memory = None,
    on: On = None,
    exclude: Except = None,
    reason: Reason = None,
    version: IfVersion = None,
    as_json: Json = False,
) -> None:
    """Move a booking to another time or to other GPUs.

    The booking keeps its GPUs unless you pass --earliest or select others. Once it has started,
    only its end can move. If the move would cut a job short, write booking:12 instead of 12.

    Example: hive reserve move 12 --at "fri 14:00"
    """
    flags = BookingFlags(
        earliest=earliest, model=model, min_memory=min_memory, on=on, exclude=exclude
    )
    if flags == BookingFlags() and (at, duration, until) == (None, None, None):
        raise InputError(
            "Say when or where to move the booking.", remedy="Give --at, --for, --until or --on."
        )
    check_one_end(duration, until)
    before, start = _get_booking(booking), time_from(at)
    end = end_from(until, start or max(before.start, before.as_of))
    change = BookingChange(start=start, duration=duration_from(duration), end=end)
    if flags == BookingFlags():
        after = _update_booking(
            before.id, change, spare_jobs=is_bare(booking), version=version, reason=reason
        )
    else:
        calendar, user = opened()
        with progress("Reading the GPUs"):
            request = _replacement_request(before, flags, change)
            after = calendar.bookings.rebook(
                user,
                before.id,
                request,
                spare_jobs=is_bare(booking),
                version=before.version if version is None else version,
                reason=reason,
            )
    _print_result(after, f"Moved booking {after.id}: {sentences.holding(after)}.", as_json=as_json)


def _replacement_request(
    before: Booking, flags: BookingFlags, change: BookingChange
) -> BookingRequest:
    """Build the request that replaces a booking when it moves to other GPUs.

    The number of GPUs stays the same. So do the duration and the model, unless the flags set them.
    """
    gpus = sentences.held_gpus(before)
    per_node, models = Counter(gpu.node_id for gpu in gpus), {gpu.model for gpu in gpus}
    if len(set(per_node.values())) > 1:
        raise InputError(
            f"Booking {before.id} cannot move to other GPUs, since its nodes have unequal "
            f"numbers of GPUs: {fold_gpus(gpus)}.",
            remedy=f"`hive reserve move {before.id} --at TIME` moves it on the same GPUs.",
        )
    keeps_model = len(models) == 1 and not (flags.on or flags.model or flags.min_memory)
    period = replace(
        change,
        start=change.start or (None if flags.earliest else before.start),
        duration=None if change.end else change.duration or before.end - before.start,
    )
    flags = replace(flags, nodes=len(per_node), model=models.pop() if keeps_model else flags.model)
    return flags.request_for(max(per_node.values()), period)


@app.command()
def retitle(
    booking: BookingId,
    title: Annotated[
        str | None, argument("[TITLE]", "The new title. An empty string removes the title.")
    ] = None,
    description: Description = None,
    version: IfVersion = None,
    as_json: Json = False,
) -> None:
    """Change a booking's title or description.

    Example: hive reserve retitle 12 "second ablation"
    """
    if title is None and description is None:
        raise InputError("Give the new title, or --description.")
    change = BookingChange(title=title, description=description)
    after = _update_booking(parse_booking_id(booking), change, version=version)
    _print_result(after, f"Changed {sentences.one_line(after)}.", as_json=as_json)


@app.command()
def release(
    booking: BookingId,
    on: Annotated[
        list[str] | None, option("--on -w", "SELECTOR", "Release only these GPUs.")
    ] = None,
    count: Annotated[
        int | None, option("--gpus", "COUNT", "Release only this number of GPUs.")
    ] = None,
    reason: Reason = None,
    version: IfVersion = None,
    as_json: Json = False,
) -> None:
    """Release all or some of a booking's GPUs now.

    If that would end a job, write booking:12 instead of 12.

    Example: hive reserve release 12 --on gpu01/3
    """
    before = _get_booking(booking)
    calendar, user = opened()
    after = calendar.bookings.release(
        user,
        before.id,
        on=tuple(on or ()),
        count=count,
        spare_jobs=is_bare(booking),
        version=version,
        reason=reason,
    )
    _sync_runs(after)
    kept = {hold.gpu.id for hold in remaining(after)}
    released = fold_gpus(hold.gpu for hold in remaining(before) if hold.gpu.id not in kept)
    remainder = f"keeps {sentences.holding(after)}" if kept else "is over"
    _print_result(
        after, f"Released {released or 'nothing'}. Booking {after.id} {remainder}.", as_json=as_json
    )
    _mention_job_of_same_number(booking)


@app.command()
def cancel(
    booking: BookingOrJob, reason: Reason = None, version: IfVersion = None, as_json: Json = False
) -> None:
    """Cancel a booking or a job, and free its GPUs.

    A bare number means a booking, and never ends a job. Write job:7 to end that job, or booking:12
    to cancel that booking together with the jobs in it.

    Example: hive reserve cancel 12
    """
    if booking.strip().startswith(("job:", "sweep:")):
        from hive.reserve.cli.jobs import kill_jobs

        if reason or version is not None:
            raise InputError("--reason and --if-version are for a booking, and not for a job.")
        kill_jobs([booking], force=False, as_json=as_json)
        return
    booking_id = parse_booking_id(booking)
    calendar, user = opened()
    after = calendar.bookings.cancel(
        user, booking_id, spare_jobs=is_bare(booking), version=version, reason=reason
    )
    _sync_runs(after)
    _print_result(
        after, f"Cancelled booking {after.id}: {sentences.gpus_of(after)}.", as_json=as_json
    )
    _note_queued_job(after)
    _mention_job_of_same_number(booking)


def _mention_job_of_same_number(booking: str) -> None:
    """Tell a user who may have meant the job with this number that it has not ended."""
    calendar, user = opened()
    with suppress(HiveError):
        job = calendar.jobs.get(user, parse_booking_id(booking)) if is_bare(booking) else None
        if job and job.user == user and not job.finished:
            note(f"Job {job.id} is still {job.state}. `hive reserve cancel job:{job.id}` ends it.")


def _note_queued_job(booking: Booking) -> None:
    if (booking.title or "").startswith("job:") and booking.start > booking.as_of:
        note(f"Its job stays queued, unless you run `hive reserve kill {booking.title}`.")


def _get_booking(booking: str) -> Booking:
    booking_id = parse_booking_id(booking)
    calendar, user = opened()
    return calendar.bookings.get(user, booking_id)


def _update_booking(
    booking_id: int,
    change: BookingChange,
    *,
    version: int | None,
    reason: str | None = None,
    spare_jobs: bool = False,
) -> Booking:
    calendar, user = opened()
    changed = calendar.bookings.update(
        user, booking_id, change, spare_jobs=spare_jobs, version=version, reason=reason
    )
    return _sync_runs(changed)


def _sync_runs(changed: Booking) -> Booking:
    from hive.reserve.client.runs import sync_runs_with_booking

    with progress("Updating the booking's runs"):
        return sync_runs_with_booking(*opened(), changed)


def _print_result(booking: Booking, sentence: str, *, as_json: bool) -> None:
    if as_json:
        print_json(for_cli(booking_document(booking)))
    else:
        print_line(sentence)


Everything = Annotated[
    bool,
    option(
        "--all -a", None, "Include everyone's bookings, and those that ended or were cancelled."
    ),
]
Holder = Annotated[str | None, option("--user", "NAME", "Include only this user's bookings.")]
Since = Annotated[
    str | None,
    option("--since", "TIME", "Include bookings from this time on, such as 7d, mon or 2030-05-01."),
]
Before = Annotated[
    str | None, option("--until", "TIME", "Include only bookings that start before this time.")
]


class Format(enum.StrEnum):
    """The file formats that `export` can write."""

    ICS = "ics"
    CSV = "csv"


@app.command("list")
def list_bookings(
    everything: Everything = False,
    holder: Holder = None,
    since: Since = None,
    until: Before = None,
    as_json: Json = False,
) -> None:
    """List your active and upcoming bookings.

    Example: hive reserve list --all --since 7d
    """
    bookings = _matching_bookings(everything, holder, since, until)
    if as_json:
        print_json(for_cli([booking_document(booking) for booking in bookings]))
        return
    if bookings:
        from hive.reserve.cli.views.bookings import print_bookings

        print_bookings(bookings)
    else:
        note("No booking matches." if holder or since or until else sentences.NO_BOOKINGS)
    note_calendar_name()


@app.command()
def show(booking: BookingOrJob, as_json: Json = False) -> None:
    """Show each GPU of a booking, or show a job and its booking.

    Example: hive reserve show 12
    """
    calendar, user = opened()
    job = named_job(calendar, user, booking)
    booking_id = (
        (job.definition.inside or job.booking) if job else booking_id_of(calendar, user, booking)
    )
    shown = None if booking_id is None else calendar.bookings.get(user, booking_id)
    if as_json:
        print_json(for_cli(shown and booking_document(shown)))
        return
    if job:
        from hive.reserve.cli.views.jobs import print_jobs

        print_jobs([job])
        print_line("" if shown else "\nIt has no booking.")
    if not shown:
        return
    heading = [f"Booking {shown.id} of {shown.user}, {shown.state}", shown.title, shown.description]
    print_line("\n".join(filter(None, heading)) + "\n")
    print_table(["GPU", "MODEL", "START", "END"], map(_hold_row, shown.holds))
    note_calendar_name()


def _hold_row(hold: Hold) -> list[str | None]:
    end = "cancelled" if hold.cancelled else format_time(hold.end)
    return [hold.gpu.name, hold.gpu.model, format_time(hold.start), end]


@app.command()
def export(
    file: Annotated[
        Path | None, argument("[FILE]", "The file to write. The default is standard output.")
    ] = None,
    kind: Annotated[
        Format | None,
        option(
            "--format", "ics|csv", "The format to write. By default, the file's suffix decides."
        ),
    ] = None,
    everything: Everything = False,
    holder: Holder = None,
    since: Since = None,
    until: Before = None,
) -> None:
    """Write what `list` shows as iCalendar or CSV.

    Example: hive reserve export bookings.ics
    """
    from hive.reserve.api import exports

    kind = kind or _format_of(file)
    bookings = _matching_bookings(everything, holder, since, until)
    if kind == Format.CSV:
        # Without a byte order mark, Excel reads the file in the system's legacy encoding.
        data = exports.as_csv(bookings).encode("utf-8-sig" if file else "utf-8")
    else:
        data = exports.as_icalendar(bookings, opened()[0].name()).encode()
    _write(data, file)
    if file:
        note(f"Wrote {plural(len(bookings), 'booking')} to {file}.")


def _matching_bookings(
    everything: bool, holder: str | None, since: str | None, until: str | None
) -> list[Booking]:
    start = None if since is None else read_past_time(since)
    end = end_from(until, start)
    calendar, user = opened()
    return calendar.bookings.list(
        user, everyone=everything, past=everything, holder=holder, start=start, end=end
    )


def _format_of(file: Path | None) -> Format:
    try:
        return Format(file.suffix[1:].lower() if file else "")
    except ValueError:
        raise InputError(
            "The export format cannot be told from the file name.",
            remedy="Name a .ics or .csv file, or pass --format.",
        ) from None


def _write(data: bytes, file: Path | None) -> None:
    if not file:
        sys.stdout.buffer.write(data)
    else:
        with atomic_write(file) as draft:
            draft.write_bytes(data)
