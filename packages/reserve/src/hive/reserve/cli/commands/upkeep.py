"""Maintenance, the audit log, backups and imports."""

from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from hive.core import InputError, format_time, parse_duration, plural
from hive.core.cli import (
    DryRun,
    Except,
    Json,
    On,
    Yes,
    confirm,
    new_app,
    note,
    print_json,
    print_line,
    progress,
)
from hive.reserve.cli import documents, wording
from hive.reserve.cli.commands.administering import group_listing, losses, print_listing, question
from hive.reserve.cli.options import (
    At,
    For,
    IfVersion,
    Until,
    argument,
    check_one_end,
    end_from,
    option,
    time_from,
)
from hive.reserve.cli.session import opened
from hive.reserve.clock import read_past_time
from hive.reserve.domain.requests import MaintenanceImpact
from hive.reserve.domain.rules import Maintenance

app = new_app()


def _list_maintenance(as_json: bool) -> None:
    calendar, user = opened()
    found, known, nodes = calendar.maintenance(user), calendar.gpus(user), calendar.nodes(user)
    if as_json:
        print_json([documents.blockage(one) for one in found])
        return
    rows = [
        [
            one.maintenance.id,
            wording.hardware(one.maintenance.hardware, known, nodes),
            wording.period(one.maintenance.start, one.maintenance.end),
            ", ".join(f"{hit.id} ({hit.user})" for hit in one.hits) or None,
            one.maintenance.reason,
        ]
        for one in found
    ]
    print_listing("ID, GPUS, WHEN, HITS BOOKINGS, REASON", rows, if_none="Nothing is blocked.")


maintenance = group_listing(
    "Block GPUs or nodes, and see whom that hits.\n\n"
    "Example: hive reserve maintenance add --on gpu01 --for 2h",
    _list_maintenance,
)


@maintenance.command("add")
def add_maintenance(
    on: On = None,
    exclude: Except = None,
    at: At = None,
    duration: For = None,
    until: Until = None,
    reason: Annotated[str | None, option("--reason", "TEXT", "What users are told.")] = None,
    cancel: Annotated[
        bool, option("--cancel", None, "Cancel the booked time that overlaps it.")
    ] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Block GPUs or nodes for a time, or until you end it.

    Example: hive reserve maintenance add --on gpu01 --at "sat 8:00" --for 4h --reason driver
    """
    if not on:
        raise InputError("Say what to block.", remedy="Add --on gpu01, --on gpu01/3 or --on all.")
    start, end = _period(at, duration, until)
    calendar, user = opened()
    with progress("Reading the GPUs"):
        hardware = calendar.hardware(user, tuple(on), tuple(exclude or ()))

    block = partial(calendar.block, user, hardware, start=start, end=end, reason=reason)
    blockage = block(cancel=cancel, agreed=None if yes else (), dry_run=dry_run)
    while not (blockage.applied or dry_run):
        note(losses(blockage.hits, blockage.cuts))
        confirm(question(blockage.hits), yes=yes)
        blockage = block(cancel=True, agreed=[hit.id for hit in blockage.hits])
    if as_json:
        cuts = {"cuts": [documents.cut(one) for one in blockage.cuts]}
        print_json(documents.blockage(blockage) | cuts | ({"id": None} if dry_run else {}))
    else:
        _print_blockage(blockage, cancel=cancel, dry_run=dry_run)


def _period(
    at: str | None, duration: str | None, until: str | None
) -> tuple[datetime | None, datetime | None]:
    check_one_end(duration, until)
    start = time_from(at)
    if duration is None:
        return start, end_from(until, start)
    return start, (start or datetime.now(UTC)) + parse_duration(duration)


def _print_blockage(blockage: MaintenanceImpact, *, cancel: bool, dry_run: bool) -> None:
    what, hits = _described(blockage.maintenance), plural(len(blockage.hits), "booking")
    if dry_run:
        print_line(f"Would block {what}, which hits {hits}.")
    else:
        print_line(f"Blocked {what} as maintenance {blockage.maintenance.id}.")
        print_line(f"{'Cancelled time of' if cancel else 'It hits'} {hits}.")
    if blockage.hits:
        print_line(losses(blockage.hits, blockage.cuts))
    if blockage.hits and not (cancel or dry_run):
        note("They stay booked until you or their holders move or cancel them.")


def _described(one: Maintenance) -> str:
    calendar, user = opened()
    gpus = wording.hardware(one.hardware, calendar.gpus(user), calendar.nodes(user))
    return f"{gpus} {wording.period(one.start, one.end)}"


@maintenance.command("end")
def end_maintenance(
    number: Annotated[int, argument("ID", "The maintenance's number.")],
    version: IfVersion = None,
    as_json: Json = False,
) -> None:
    """End maintenance now, or call it off.

    Example: hive reserve maintenance end 3
    """
    calendar, user = opened()
    ended = calendar.unblock(user, number, version=version)
    if as_json:
        print_json(asdict(ended))
    else:
        gpus = wording.hardware(ended.hardware, calendar.gpus(user), calendar.nodes(user))
        print_line(f"Ended maintenance {ended.id} of {gpus}.")


@app.command()
def register(
    on: On = None,
    exclude: Except = None,
    remove: Annotated[bool, option("--remove", None, "Take them off it again.")] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Put your own nodes on the server's calendar, and let its key in there.

    An admin's `hive cluster up` and `down` do this by themselves.

    Example: hive reserve register --on @train
    """
    from hive.reserve.cli.registering import change_register

    if not on:
        raise InputError("Say which nodes.", remedy="Add --on @train or --on gpu09.")
    change_register(on, exclude, remove=remove, yes=yes, as_json=as_json)


@app.command()
def audit(
    subject: Annotated[
        str | None, argument("[SUBJECT]", "Such as booking:12, user:ann or grant:nights.")
    ] = None,
    actor: Annotated[str | None, option("--user", "NAME", "What this user did.")] = None,
    since: Annotated[str | None, option("--since", "TIME", "Such as 7d or 2030-05-01.")] = None,
    limit: Annotated[int, typer.Option(metavar="COUNT", min=1, help="The newest so many.")] = 100,
    as_json: Json = False,
) -> None:
    """Show who changed what, and when.

    Example: hive reserve audit booking:12
    """
    start = None if since is None else read_past_time(since)
    calendar, user = opened()
    entries = calendar.audit(user, subject=subject, actor=actor, since=start, limit=limit)
    if as_json:
        print_json([asdict(entry) for entry in entries])
        return
    rows = [[format_time(e.at), e.user, e.action, e.subject, e.detail or None] for e in entries]
    print_listing("TIME, USER, ACTION, SUBJECT, DETAIL", rows, if_none="No entry matches.")
    if len(entries) == limit:
        note("There may be older entries. Raise --limit to see them.")


@app.command()
def backup(
    file: Annotated[Path | None, argument("[FILE]", "By default, a dated one here.")] = None,
    as_json: Json = False,
) -> None:
    """Copy the calendar to a new file. It may be in use meanwhile.

    Example: hive reserve backup /backups/reserve.db
    """
    path = (file or Path()).absolute()
    if path.is_dir():
        path /= f"reserve-{datetime.now().astimezone():%Y%m%d-%H%M%S}.db"
    calendar, user = opened()
    with progress("Copying the calendar"):
        calendar.backup(user, str(path))
    _report_copy(f"Copied {calendar.name().location} to {path}.", path, as_json=as_json)


@app.command()
def restore(
    file: Annotated[Path, argument("FILE", "What `backup` wrote.")], as_json: Json = False
) -> None:
    """Fill an empty calendar from a backup.

    Example: hive reserve restore /backups/reserve.db
    """
    calendar, user = opened()
    with progress("Copying the backup"):
        calendar.restore(user, str(file.absolute()))
    _report_copy(f"Filled {calendar.name().location} from {file}.", file, as_json=as_json)


def _report_copy(sentence: str, file: Path, *, as_json: bool) -> None:
    if as_json:
        print_json({"calendar": documents.calendar(opened()[0].name()), "file": file.absolute()})
    else:
        print_line(sentence)


importers = new_app(
    "Bring in what another system keeps.\n\n"
    "Example: hive reserve import tensorhive ~/.config/TensorHive"
)


@importers.command()
def tensorhive(
    folder: Annotated[Path, argument("DIR", "Its config folder, or its database.")],
    probe: Annotated[
        bool, option("--probe/--no-probe", None, "Whether to log in to its hosts for their GPUs.")
    ] = True,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Import hosts, users, groups, restrictions and bookings from TensorHive 0.3 or 1.x.

    It never changes TensorHive's files, and a second import adds only what is new.

    Example: hive reserve import tensorhive ~/.config/TensorHive --dry-run
    """
    from hive.reserve.cli.importing import import_tensorhive

    import_tensorhive(folder, probe=probe, dry_run=dry_run, as_json=as_json)
