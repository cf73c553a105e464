"""`hive reserve import`."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from hive.core import add_nodes, fold_names, load_inventory
from hive.core import probe as read_nodes
from hive.core.cli import note, print_json, print_line, print_table, progress, warn
from hive.reserve.cli.session import name_calendar, opened
from hive.reserve.compat.tensorhive.files import find_installation, read_tables
from hive.reserve.compat.tensorhive.hosts import locate_gpus, match_hosts
from hive.reserve.compat.tensorhive.records import LeftOut, translate
from hive.reserve.domain.imports import Kind
from hive.reserve.wiring import server_in_use


def import_tensorhive(folder: Path, *, probe: bool, dry_run: bool, as_json: bool) -> None:
    installation = find_installation(folder.expanduser())
    tables = read_tables(installation.database)
    hosts = match_hosts(installation.hosts, load_inventory())
    with progress("Reading TensorHive's hosts"):
        readings = read_nodes(hosts.nodes) if probe else []
    for reading in readings:
        if reading.error:
            warn(f"{reading.node.name} could not be read: {reading.error}")
    calendar, user = opened()
    gpus = locate_gpus(tables["resources"], hosts.by_hostname, readings, calendar.gpus(user))
    archive, left_out = translate(installation, tables, gpus, hosts.by_hostname)
    # The calendar goes first, since it is what may refuse.
    report = calendar.import_archive(user, archive, dry_run=dry_run)
    if hosts.new and not dry_run:
        add_nodes(hosts.new)
    if hosts.new and server_in_use():
        warn(f"The server does not have {fold_names(hosts.new)}. Add them to its config too.")
    left_out += [
        LeftOut("host", name, f"The inventory has it already, and keeps its own {', '.join(keys)}.")
        for name, keys in hosts.differing.items()
    ]
    left_out += [LeftOut(one.kind, one.name, one.reason) for one in report.skipped]
    added = _counts(len(hosts.new), report.added)
    present = _counts(len(hosts.nodes) - len(hosts.new), report.present)
    if as_json:
        listed = [asdict(one) for one in left_out]
        print_json({"dry_run": dry_run, "added": added, "present": present, "left_out": listed})
    else:
        _print_report(added, present, left_out, dry_run=dry_run)
    if not archive.grants and not calendar.rules(user).grants:
        note("There are no grants, so everyone may book every GPU.")


def _counts(hosts: int, others: dict[Kind, int]) -> dict[str, int]:
    return {"hosts": hosts} | {f"{kind}s": count for kind, count in others.items()}


def _print_report(
    added: dict[str, int], present: dict[str, int], left_out: Sequence[LeftOut], *, dry_run: bool
) -> None:
    columns = ["WHAT", "TO ADD" if dry_run else "ADDED", "THERE ALREADY"]
    rows = ([kind.replace("gpu", "GPU"), added[kind], present[kind]] for kind in added)
    print_table(columns, rows, right=columns[1:])
    if left_out:
        print_line("\nNot brought over:")
    for one in left_out:
        print_line(f"  {one.kind} {' '.join(one.name.split())}: {one.reason}")
    name_calendar()
    if dry_run:
        note("Nothing was changed. To import, leave out --dry-run.")
    else:
        note("Next: `hive reserve calendar`, `hive reserve users` and `hive reserve grants`.")
