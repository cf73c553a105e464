"""The commands that make, change and list bookings."""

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
from hive.reserve.cli.session import name_calendar, opened
from hive.reserve.cli.views import documents, sentences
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
        int | None, argument("[N]", "How many GPUs of one node. Without it, all that --on names.")
    ] = None,
    holder: Annotated[str | None, option("--user", "NAME", "For admins: whom it is for.")] = None,
    as_json: Json = False,
) -> None:
    """Book GPUs. The word `book` may be left out.

    Example: hive reserve 2 --for 4h --at "tomorrow 9:00" --gpu-model a100
    """
    from hive.reserve.cli.session import obtain

    booking = obtain(replace(flags.request(count), holder=holder), wait=flags.wait)
    _report(booking, sentences.confirmation(booking), as_json=as_json)
    if holder:
        _warn_unless_user(holder)
    if not as_json:
        name_calendar()
        name = f"booking:{booking.id}"
        note(
            f"Use it with `hive reserve shell {name}`, or `--on {name}`.\n"
            f"Give it back with `hive reserve release {booking.id}`."
        )


def _warn_unless_user(name: str) -> None:
    """Anyone can hold a booking without being added, but the name may also be mistyped."""
    calendar, user = opened()
    users = [one.name for one in calendar.rules.get(user).users]
    if name not in users:
        warn(f"It is for '{name}', who is not among the users. {did_you_mean(name, users) or ''}")


@app.command()
def extend(
    booking: BookingOrJob,
    duration: Annotated[str | None, option("--by", "DURATION", "How much longer.")] = None,
    until: Annotated[str | None, option("--until", "TIME", "The new end.")] = None,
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
    after = _change(before.id, change, spare_jobs=True, version=version, reason=reason)
    whose = f" of {booking.strip()}" if "job:" in booking else ""
    sentence = f"Extended booking {after.id}{whose}: {sentences.holding(after)}."
    _report(after, sentence, as_json=as_json)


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
    """Give a booking other times or other GPUs.

    It keeps its GPUs unless you pass --earliest or say which to take. Once it has started, only
    its end can move. To cut a job short in this way, write booking:12 and not only 12.

    Example: hive reserve move 12 --at "fri 14:00"
    """
    flags = BookingFlags(
        earliest=earliest, model=model, min_memory=min_memory, on=on, exclude=exclude
    )
    if flags == BookingFlags() and (at, duration, until) == (None, None, None):
        raise InputError("Say where to move it.", remedy="Give --at, --for, --until or --on.")
    check_one_end(duration, until)
    before, start = _read(booking), time_from(at)
    end = end_from(until, start or max(before.start, before.as_of))
    change = BookingChange(start=start, duration=duration_from(duration), end=end)
    if flags == BookingFlags():
        after = _change(
            before.id, change, spare_jobs=is_bare(booking), version=version, reason=reason
        )
    else:
        calendar, user = opened()
        with progress("Reading the GPUs"):
            request = _in_place_of(before, flags, change)
            after = calendar.bookings.rebook(
                user,
                before.id,
                request,
                spare_jobs=is_bare(booking),
                version=before.version if version is None else version,
                reason=reason,
            )
    _report(after, f"Moved booking {after.id}: {sentences.holding(after)}.", as_json=as_json)


def _in_place_of(before: Booking, flags: BookingFlags, change: BookingChange) -> BookingRequest:
    """As many GPUs for as long, and of the same model unless others are asked for."""
    gpus = sentences.held_gpus(before)
    per_node, models = Counter(gpu.node_id for gpu in gpus), {gpu.model for gpu in gpus}
    if len(set(per_node.values())) > 1:
        raise InputError(
            f"Booking {before.id} cannot be placed anew, since its nodes have unequal numbers "
            f"of GPUs: {fold_gpus(gpus)}.",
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
    title: Annotated[str | None, argument("[TITLE]", "An empty one removes it.")] = None,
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
    after = _change(parse_booking_id(booking), change, version=version)
    _report(after, f"Changed {sentences.one_line(after)}.", as_json=as_json)


@app.command()
def release(
    booking: BookingId,
    on: Annotated[list[str] | None, option("--on -w", "SELECTOR", "Only these GPUs.")] = None,
    count: Annotated[int | None, option("--gpus", "COUNT", "Only so many of them.")] = None,
    reason: Reason = None,
    version: IfVersion = None,
    as_json: Json = False,
) -> None:
    """Give back a booking's GPUs now, or some of them.

    If that would end a job, write booking:12 and not only 12.

    Example: hive reserve release 12 --on gpu01/3
    """
    before = _read(booking)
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
    _passed_on(after)
    kept = {hold.gpu.id for hold in remaining(after)}
    given = fold_gpus(hold.gpu for hold in remaining(before) if hold.gpu.id not in kept)
    left = f"keeps {sentences.holding(after)}" if kept else "is over"
    _report(after, f"Released {given or 'nothing'}. Booking {after.id} {left}.", as_json=as_json)
    _mention_job_of_same_number(booking)


@app.command()
def cancel(
    booking: BookingOrJob, reason: Reason = None, version: IfVersion = None, as_json: Json = False
) -> None:
    """Cancel a booking or a job, and free its GPUs.

    A number alone is a booking's, and never ends a job. Write job:7 to end that job, or booking:12
    to cancel that booking with the jobs in it.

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
    _passed_on(after)
    _report(after, f"Cancelled booking {after.id}: {sentences.gpus_of(after)}.", as_json=as_json)
    _say_what_stays_queued(after)
    _mention_job_of_same_number(booking)


def _mention_job_of_same_number(booking: str) -> None:
    """Tell a user who may have meant their job that it goes on."""
    calendar, user = opened()
    with suppress(HiveError):
        job = calendar.jobs.get(user, parse_booking_id(booking)) if is_bare(booking) else None
        if job and job.user == user and not job.finished:
            note(f"Job {job.id} is still {job.state}. `hive reserve cancel job:{job.id}` ends it.")


def _say_what_stays_queued(booking: Booking) -> None:
    if (booking.title or "").startswith("job:") and booking.start > booking.as_of:
        note(f"Its job stays queued, unless you run `hive reserve kill {booking.title}`.")


def _read(booking: str) -> Booking:
    booking_id = parse_booking_id(booking)
    calendar, user = opened()
    return calendar.bookings.get(user, booking_id)


def _change(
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
    return _passed_on(changed)


def _passed_on(changed: Booking) -> Booking:
    from hive.reserve.client.runs import sync_runs_with_booking

    with progress("Telling its runs"):
        return sync_runs_with_booking(*opened(), changed)


def _report(booking: Booking, sentence: str, *, as_json: bool) -> None:
    if as_json:
        print_json(documents.booking(booking))
    else:
        print_line(sentence)


Everything = Annotated[bool, option("--all -a", None, "Everyone's, ended and cancelled too.")]
Holder = Annotated[str | None, option("--user", "NAME", "This user's.")]
Since = Annotated[str | None, option("--since", "TIME", "From then on: 7d, mon or 2030-05-01.")]
Before = Annotated[str | None, option("--until", "TIME", "Those that start before then.")]


class Format(enum.StrEnum):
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
    bookings = _matching(everything, holder, since, until)
    if as_json:
        print_json([documents.booking(booking) for booking in bookings])
        return
    if bookings:
        from hive.reserve.cli.views.bookings import print_bookings

        print_bookings(bookings)
    else:
        note("No booking matches." if holder or since or until else sentences.NO_BOOKINGS)
    name_calendar()


@app.command()
def show(booking: BookingOrJob, as_json: Json = False) -> None:
    """Show one booking, GPU by GPU, or a job and its booking.

    Example: hive reserve show 12
    """
    calendar, user = opened()
    job = named_job(calendar, user, booking)
    booking_id = (
        (job.definition.inside or job.booking) if job else booking_id_of(calendar, user, booking)
    )
    one = None if booking_id is None else calendar.bookings.get(user, booking_id)
    if as_json:
        print_json(one and documents.booking(one))
        return
    if job:
        from hive.reserve.cli.views.jobs import print_jobs

        print_jobs([job])
        print_line("" if one else "\nIt has no booking.")
    if not one:
        return
    heading = [f"Booking {one.id} of {one.user}, {one.state}", one.title, one.description]
    print_line("\n".join(filter(None, heading)) + "\n")
    print_table(["GPU", "MODEL", "START", "END"], map(_hold_row, one.holds))
    name_calendar()


def _hold_row(hold: Hold) -> list[str | None]:
    end = "cancelled" if hold.cancelled else format_time(hold.end)
    return [hold.gpu.name, hold.gpu.model, format_time(hold.start), end]


@app.command()
def export(
    file: Annotated[Path | None, argument("[FILE]", "By default, standard output.")] = None,
    kind: Annotated[
        Format | None, option("--format", "ics|csv", "By default, the file's suffix decides.")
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
    bookings = _matching(everything, holder, since, until)
    if kind == Format.CSV:
        # Without the mark, Excel reads a file in the system's old encoding.
        data = exports.as_csv(bookings).encode("utf-8-sig" if file else "utf-8")
    else:
        data = exports.as_icalendar(bookings, opened()[0].name()).encode()
    _write(data, file)
    if file:
        note(f"Wrote {plural(len(bookings), 'booking')} to {file}.")


def _matching(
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
            "The format is not clear.", remedy="Name a .ics or .csv file, or pass --format."
        ) from None


def _write(data: bytes, file: Path | None) -> None:
    if not file:
        sys.stdout.buffer.write(data)
    else:
        with atomic_write(file) as draft:
            draft.write_bytes(data)
