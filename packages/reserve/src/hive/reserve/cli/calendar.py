"""The commands for the calendar as a whole: the timeline, backups and imports."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from hive.core import fold_names
from hive.core.cli import (
    DryRun,
    Except,
    Json,
    On,
    new_app,
    note,
    print_json,
    print_line,
    print_table,
    progress,
    warn,
)
from hive.reserve.api.documents import for_cli
from hive.reserve.api.documents.bookings import booking_document, gpu_document
from hive.reserve.cli.options import At, Unfolded, argument, duration_from, option, time_from
from hive.reserve.cli.session import note_calendar_name, note_no_gpus, opened
from hive.reserve.cli.views import sentences
from hive.reserve.domain.nodes import Gpu

if TYPE_CHECKING:
    from hive.reserve.cli.views.bookings import Schedule
    from hive.reserve.compat.tensorhive.records import SkippedItem
    from hive.reserve.domain.imports import Kind

app = new_app()


@app.command("calendar")
def draw_calendar(
    at: At = None,
    duration: Annotated[
        str | None,
        option("--for", "DURATION", "The length of time to show. The default is as much as fits."),
    ] = None,
    on: On = None,
    exclude: Except = None,
    unfolded: Unfolded = False,
    as_json: Json = False,
) -> None:
    """Draw everyone's bookings of the coming days as a timeline.

    Example: hive reserve calendar --for 2w --on @a100
    """
    length = duration_from(duration)
    show_schedule(time_from(at), length, on, exclude, unfolded=unfolded, as_json=as_json)


@app.command()
def backup(
    file: Annotated[
        Path | None,
        argument("[FILE]", "The file to write. The default is a dated file in this folder."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Back up the calendar to a new file. This is safe while the calendar is in use.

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
    file: Annotated[Path, argument("FILE", "A file that `hive reserve backup` wrote.")],
    as_json: Json = False,
) -> None:
    """Restore a backup into an empty calendar.

    Example: hive reserve restore /backups/reserve.db
    """
    calendar, user = opened()
    with progress("Copying the backup"):
        calendar.restore(user, str(file.absolute()))
    _report_copy(f"Filled {calendar.name().location} from {file}.", file, as_json=as_json)


def _report_copy(sentence: str, file: Path, *, as_json: bool) -> None:
    if as_json:
        print_json({"calendar": for_cli(opened()[0].name()), "file": file.absolute()})
    else:
        print_line(sentence)


importers = new_app(
    "Import the data of another booking system.\n\n"
    "Example: hive reserve import tensorhive ~/.config/TensorHive"
)


@importers.command()
def tensorhive(
    folder: Annotated[Path, argument("DIR", "TensorHive's config folder or database file.")],
    probe: Annotated[
        bool,
        option(
            "--probe/--no-probe",
            None,
            "Whether to log in to TensorHive's hosts to find their GPUs.",
        ),
    ] = True,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Import hosts, users, groups, restrictions and bookings from TensorHive 0.3 or 1.x.

    It never changes TensorHive's files, and a second import adds only what is new.

    Example: hive reserve import tensorhive ~/.config/TensorHive --dry-run
    """
    import_tensorhive(folder, probe=probe, dry_run=dry_run, as_json=as_json)


ROWS = 48
JSON_LENGTH = timedelta(days=7)


def show_schedule(
    start: datetime | None,
    length: timedelta | None,
    on: Sequence[str] | None,
    exclude: Sequence[str] | None,
    *,
    unfolded: bool,
    as_json: bool,
) -> None:
    """Print the bookings and maintenance of the selected GPUs, as a timeline or as JSON."""
    from hive.reserve.cli.views.bookings import draw_timeline, horizon
    from hive.reserve.cli.views.canvas import Viewport, print_lines

    calendar, user = opened()
    viewport = Viewport.of_output(rows=ROWS, unfolded=unfolded)
    start, length = start or datetime.now(UTC), length or (JSON_LENGTH if as_json else None)
    with progress("Reading the calendar"):
        gpus = _bookable_gpus(tuple(on or ()), tuple(exclude or ()))
        # The last column can extend past the requested end, so bookings are read beyond it.
        read_until = start + length * (1 if as_json else 2) if length else horizon(start, viewport)
        schedule = _read_schedule(gpus, start, start + length if length else None, read_until)
    if as_json:
        print_json(for_cli(_document(schedule)))
        return
    if gpus:
        print_lines(draw_timeline(schedule, user, viewport))
    else:
        note_no_gpus()
    print_line(sentences.calendar_name(calendar.name()))


def _bookable_gpus(on: tuple[str, ...], exclude: tuple[str, ...]) -> list[Gpu]:
    """Return the selected GPUs that can be booked, in the inventory's order.

    The nodes are probed only if the calendar knows none of their GPUs yet.
    """
    from hive.core import load_inventory

    calendar, user = opened()
    node_order = {node.id: position for position, node in enumerate(load_inventory())}
    if not (known := [gpu for gpu in calendar.nodes.gpus(user) if gpu.node_id in node_order]):
        known = [availability.gpu for availability in calendar.nodes.overview(user).gpus]
    split_ids = {gpu.parent for gpu in known}
    if on or exclude:
        selected = calendar.nodes.hardware(user, on or ("all",), exclude, quick=True)
        known = list(filter(selected.includes, known))
    usable = (gpu for gpu in known if gpu.id not in split_ids)
    return sorted(usable, key=lambda gpu: (node_order.get(gpu.node_id, 0), gpu.position))


def _read_schedule(
    gpus: list[Gpu], start: datetime, end: datetime | None, read_until: datetime
) -> "Schedule":
    from hive.reserve.cli.views.bookings import Schedule

    calendar, user = opened()
    ids = {gpu.id for gpu in gpus} | {gpu.parent for gpu in gpus}
    bookings = calendar.bookings.list(user, everyone=True, start=start, end=read_until)
    windows = (impact.maintenance for impact in calendar.maintenance.list(user))
    windows = (
        window
        for window in windows
        if window.start < read_until and (not window.end or window.end > start)
    )
    return Schedule(
        gpus=gpus,
        bookings=[booking for booking in bookings if any(h.gpu.id in ids for h in booking.holds)],
        maintenance=[window for window in windows if any(map(window.hardware.includes, gpus))],
        start=start,
        end=end,
    )


def _document(schedule: "Schedule") -> dict[str, object]:
    return {
        "calendar": opened()[0].name(),
        "start": schedule.start,
        "end": schedule.end,
        "devices": [gpu_document(gpu) for gpu in schedule.gpus],
        "bookings": [booking_document(booking) for booking in schedule.bookings],
        "maintenance": schedule.maintenance,
    }


def import_tensorhive(folder: Path, *, probe: bool, dry_run: bool, as_json: bool) -> None:
    """Import a TensorHive installation into the calendar and inventory, and print a report."""
    from hive.core import add_nodes, load_inventory
    from hive.core import probe as read_nodes
    from hive.reserve.compat.tensorhive.files import find_installation, read_tables
    from hive.reserve.compat.tensorhive.hosts import locate_gpus, match_hosts
    from hive.reserve.compat.tensorhive.records import SkippedItem, build_archive
    from hive.reserve.wiring import server_in_use

    installation = find_installation(folder.expanduser())
    tables = read_tables(installation.database)
    hosts = match_hosts(installation.hosts, load_inventory())
    with progress("Reading TensorHive's hosts"):
        readings = read_nodes(hosts.nodes) if probe else []
    for reading in readings:
        if reading.error:
            warn(f"{reading.node.name} could not be read: {reading.error}")
    calendar, user = opened()
    gpus = locate_gpus(tables["resources"], hosts.by_hostname, readings, calendar.nodes.gpus(user))
    archive, left_out = build_archive(installation, tables, gpus, hosts.by_hostname)
    # The calendar may refuse the import, so it is changed before the inventory.
    report = calendar.import_archive(user, archive, dry_run=dry_run)
    if hosts.new and not dry_run:
        add_nodes(hosts.new)
    if hosts.new and server_in_use():
        warn(f"The server does not have {fold_names(hosts.new)}. Add them to its config too.")
    left_out += [
        SkippedItem(
            "host", name, f"The inventory has it already, and keeps its own {', '.join(keys)}."
        )
        for name, keys in hosts.differing.items()
    ]
    left_out += [SkippedItem(item.kind, item.name, item.reason) for item in report.skipped]
    added = _counts(len(hosts.new), report.added)
    present = _counts(len(hosts.nodes) - len(hosts.new), report.present)
    if as_json:
        listed = [asdict(item) for item in left_out]
        print_json({"dry_run": dry_run, "added": added, "present": present, "left_out": listed})
    else:
        _print_report(added, present, left_out, dry_run=dry_run)
    if not archive.grants and not calendar.rules.get(user).grants:
        note("There are no grants, so everyone may book every GPU.")


def _counts(hosts: int, others: dict["Kind", int]) -> dict[str, int]:
    return {"hosts": hosts} | {f"{kind}s": count for kind, count in others.items()}


def _print_report(
    added: dict[str, int],
    present: dict[str, int],
    left_out: Sequence["SkippedItem"],
    *,
    dry_run: bool,
) -> None:
    columns = ["WHAT", "TO ADD" if dry_run else "ADDED", "ALREADY THERE"]
    rows = ([kind.replace("gpu", "GPU"), added[kind], present[kind]] for kind in added)
    print_table(columns, rows, right=columns[1:])
    if left_out:
        print_line("\nNot imported:")
    for item in left_out:
        print_line(f"  {item.kind} {' '.join(item.name.split())}: {item.reason}")
    note_calendar_name()
    if dry_run:
        note("Nothing was changed. To import, leave out --dry-run.")
    else:
        note("Next: `hive reserve calendar`, `hive reserve users` and `hive reserve grants`.")
