"""The commands that register nodes with a server and show their GPUs' history."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

from hive.core import InputError, Node, fold_names, format_memory, format_time
from hive.core.cli import (
    Except,
    Json,
    On,
    Yes,
    confirm,
    new_app,
    note,
    print_json,
    print_table,
    progress,
)
from hive.reserve.api.documents.bookings import gpu_document
from hive.reserve.cli.options import Since, UntilNow, end_from, option
from hive.reserve.cli.session import current_server, note_if_unwatched, opened
from hive.reserve.cli.watcher import report_node_results
from hive.reserve.client.clock import read_past_time, read_time
from hive.reserve.domain.errors import ForbiddenError
from hive.reserve.domain.nodes import Gpu, matching

if TYPE_CHECKING:
    from hive.reserve.domain.history import GpuSample, Sample


app = new_app()


@app.command("register")
def register_nodes(
    on: On = None,
    exclude: Except = None,
    remove: Annotated[
        bool, option("--remove", None, "Remove the nodes from the server's calendar.")
    ] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Add your own nodes to the server's calendar, and authorize its key on them.

    When an admin runs `hive cluster up` or `down`, the nodes are added or removed automatically.

    Example: hive reserve register --on @train
    """
    if not on:
        raise InputError(
            "Say which nodes to register or remove.", remedy="Add --on @train or --on gpu09."
        )
    change_registration(on, exclude, remove=remove, yes=yes, as_json=as_json)


@app.command()
def history(
    since: Since = "24h",
    until: UntilNow = None,
    on: On = None,
    exclude: Except = None,
    as_json: Json = False,
) -> None:
    """Show the load, memory and users that the watcher has recorded for each GPU.

    Example: hive reserve history --since 7d --on gpu01
    """
    start = read_past_time(since)
    show_history(on, exclude, start, end_from(until, start), as_json=as_json)


COLUMNS = 24

_BARS = "▁▂▃▄▅▆▇█"


def show_history(
    on: list[str] | None,
    exclude: list[str] | None,
    start: datetime,
    end: datetime | None,
    *,
    as_json: bool,
) -> None:
    """Print the recorded samples of the selected GPUs, as a table of means or as JSON."""
    from hive.core import select

    calendar, user = opened()
    known = calendar.nodes.gpus(user)
    selected_ids = matching(known, select(on or "all", exclude=exclude))
    gpus = [gpu for gpu in known if gpu.id in selected_ids]
    with progress("Reading the history"):
        samples = {
            node_id: calendar.nodes.history(user, node_id, start=start, end=end)
            for node_id in {gpu.node_id for gpu in gpus}
        }
    if as_json:
        nodes = {gpu.node_id: gpu.node for gpu in gpus}
        print_json([_node_history(name, samples[key], gpus) for key, name in nodes.items()])
        return
    now = read_time("now")
    period = start, min(end or now, now)
    if rows := [row for gpu in gpus if (row := _history_row(gpu, samples[gpu.node_id], *period))]:
        figures = ("MEAN", "MEMORY", "POWER", "HEAT")
        print_table(("GPU", "LOAD", *figures, "USERS"), rows, right=figures)
    summary = "These are the means" if rows else "Nothing was seen"
    note(f"{summary} from {format_time(period[0])} until {format_time(period[1])}.")
    note_if_unwatched()


def _node_history(name: str, samples: Sequence[Sample], gpus: Sequence[Gpu]) -> dict[str, object]:
    own = {gpu.id: gpu_document(gpu) for gpu in gpus if gpu.node == name}
    rows = [asdict(s) | {"gpus": [asdict(g) for g in s.gpus if g.id in own]} for s in samples]
    return {"node": name, "devices": list(own.values()), "samples": rows}


def _history_row(
    gpu: Gpu, node_samples: Sequence[Sample], start: datetime, end: datetime
) -> list[str | None] | None:
    from hive.reserve.domain.history import Sample, merged

    samples = [
        Sample(at=sample.at, readings=sample.readings, gpus=(gpu_sample,))
        for sample in node_samples
        for gpu_sample in sample.gpus
        if gpu_sample.id == gpu.id
    ]
    if not samples:
        return None
    columns: list[list[Sample]] = [[] for _ in range(COLUMNS)]
    for sample in samples:
        columns[
            min(max(int((sample.at - start) / (end - start) * COLUMNS), 0), COLUMNS - 1)
        ].append(sample)
    mean = merged(samples).gpus[0]
    users = Counter(p.user or "unknown" for s in samples for p in s.gpus[0].processes or ())
    return [
        gpu.name + (" (simulated)" if gpu.simulated else ""),
        "".join(_bar(merged(column).gpus[0]) if column else " " for column in columns),
        _with_unit(mean.utilization_pct, "%"),
        None if mean.memory_used_mib is None else format_memory(mean.memory_used_mib),
        _with_unit(mean.power_w, " W"),
        _with_unit(mean.temperature_c, " °C"),
        ", ".join(user for user, _ in users.most_common()) or None,
    ]


def _bar(sample: GpuSample) -> str:
    load = sample.utilization_pct
    return "?" if load is None else _BARS[min(int(load / 100 * len(_BARS)), len(_BARS) - 1)]


def _with_unit(value: float | None, unit: str) -> str | None:
    return None if value is None else f"{value:.0f}{unit}"


def change_registration(
    on: list[str], exclude: list[str] | None, *, remove: bool, yes: bool, as_json: bool
) -> None:
    """Register the selected nodes with the server, or remove them, and report on each."""
    from hive.core import select
    from hive.core.cli import confirm_claims
    from hive.reserve.client.node_registration import in_reach_of, register, retire
    from hive.reserve.watcher import keys
    from hive.reserve.wiring import listed_by, refresh_inventory

    calendar, user = current_server()
    if calendar.accounts.me().role != "admin":
        raise ForbiddenError("Only an admin may change the server's nodes.")
    refresh_inventory()
    url = calendar.name().location
    nodes = list(dict.fromkeys(target.node for target in select(on, exclude=exclude)))
    names = fold_names(node.name for node in nodes)
    if remove:
        if not (nodes := listed_by(url, nodes)):
            raise InputError(f"{url} does not have {names}.")
        confirm_claims(nodes, f"Remove {names} all the same?", yes=yes)
        retire(calendar, user, nodes)
        errors: dict[Node, str | None] = dict.fromkeys(nodes)
    else:
        if from_server := fold_names(node.name for node in nodes if node.secondhand):
            raise InputError(
                f"The server itself put {from_server} in your inventory.",
                remedy="Name your own nodes.",
            )
        if unreachable := fold_names(node.name for node in nodes if not in_reach_of(url, node)):
            raise InputError(f"The server could not reach {unreachable}: it is on this machine.")
        key = keys.fingerprint(calendar.watcher.public_key(user))
        note(f"Whoever has the server's key, {key}, can then run anything under your login there.")
        confirm(f"Put {names} on {url}?", yes=yes)
        with progress("Authorizing the server's key"):
            errors = register(calendar, user, nodes)
    report_node_results(errors, f"{url} {'no longer' if remove else 'now'} has", as_json=as_json)
