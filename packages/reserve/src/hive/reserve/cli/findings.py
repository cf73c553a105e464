"""What the watcher has found, as tables and JSON."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime

import typer

from hive.core import HiveError, format_memory, format_time, select
from hive.core.cli import note, print_json, print_table, progress
from hive.reserve.cli import documents
from hive.reserve.cli.session import opened
from hive.reserve.clock import read_time
from hive.reserve.domain.history import GpuSample, Sample, merged
from hive.reserve.domain.nodes import Gpu, matching
from hive.reserve.domain.notices import Delivery, Posted
from hive.reserve.service.watching import START_ONE

COLUMNS = 24
TEST_TIMEOUT_S = 70

_BARS = "▁▂▃▄▅▆▇█"


def show_history(
    on: list[str] | None,
    exclude: list[str] | None,
    start: datetime,
    end: datetime | None,
    *,
    as_json: bool,
) -> None:
    calendar, user = opened()
    known = calendar.gpus(user)
    wanted = matching(known, select(on or "all", exclude=exclude))
    gpus = [gpu for gpu in known if gpu.id in wanted]
    with progress("Reading the history"):
        samples = {
            node_id: calendar.watching.history(user, node_id, start=start, end=end)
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
    what = "Means" if rows else "Nothing was seen"
    note(f"{what} from {format_time(period[0])} until {format_time(period[1])}.")
    say_if_unwatched()


def _node_history(name: str, samples: Sequence[Sample], gpus: Sequence[Gpu]) -> documents.Document:
    own = {gpu.id: documents.gpu(gpu) | {"id": gpu.id} for gpu in gpus if gpu.node == name}
    rows = [asdict(s) | {"gpus": [asdict(g) for g in s.gpus if g.id in own]} for s in samples]
    return {"node": name, "devices": list(own.values()), "samples": rows}


def _history_row(
    gpu: Gpu, of_node: Sequence[Sample], start: datetime, end: datetime
) -> list[str | None] | None:
    samples = [
        Sample(at=sample.at, readings=sample.readings, gpus=(own,))
        for sample in of_node
        for own in sample.gpus
        if own.id == gpu.id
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
        _figure(mean.utilization_pct, "%"),
        None if mean.memory_used_mib is None else format_memory(mean.memory_used_mib),
        _figure(mean.power_w, " W"),
        _figure(mean.temperature_c, " °C"),
        ", ".join(user for user, _ in users.most_common()) or None,
    ]


def _bar(sample: GpuSample) -> str:
    load = sample.utilization_pct
    return "?" if load is None else _BARS[min(int(load / 100 * len(_BARS)), len(_BARS) - 1)]


def _figure(value: float | None, unit: str) -> str | None:
    return None if value is None else f"{value:.0f}{unit}"


def show_notices(*, everyone: bool, limit: int, as_json: bool) -> None:
    calendar, user = opened()
    _print_notices(calendar.watching.notices(user, everyone=everyone, limit=limit), as_json)
    say_if_unwatched()


def try_notice(*, as_json: bool) -> None:
    calendar, user = opened()
    calendar.watching.send_test(user)
    deadline = time.monotonic() + TEST_TIMEOUT_S
    with progress("Sending"):
        while True:
            sent = [one for one in calendar.watching.notices(user) if one.notice.kind == "test"][-1]
            tried = sent.routed and all(
                way.state != "waiting" or way.error for way in sent.deliveries
            )
            if tried or time.monotonic() > deadline:
                break
            time.sleep(0.1)
    if sent.routed and not sent.deliveries:
        raise HiveError(
            "The watcher has nowhere to send it.",
            remedy="Set `[reserve.mail]` and your address, or a webhook, and start it again.",
        )
    _print_notices([sent], as_json)
    if not tried or any(way.state != "sent" for way in sent.deliveries):
        raise typer.Exit(1)


def _print_notices(found: Sequence[Posted], as_json: bool) -> None:
    if as_json:
        print_json([_notice(one) for one in found])
    elif not found:
        note("There are no notices.")
    else:
        rows = (
            (
                format_time(p.at),
                p.notice.user,
                p.notice.title,
                "; ".join(map(_way, p.deliveries)) or None,
                p.notice.text or None,
            )
            for p in found
        )
        print_table(("TIME", "USER", "NOTICE", "DELIVERY", "TEXT"), rows)


def _notice(posted: Posted) -> documents.Document:
    keys = ("channel", "address", "state", "tries", "error")
    return {
        "id": posted.id,
        "at": posted.at,
        **{key: getattr(posted.notice, key) for key in ("kind", "user", "admins", "title", "text")},
        "deliveries": [{key: getattr(way, key) for key in keys} for way in posted.deliveries],
    }


def _way(way: Delivery) -> str:
    return f"{way.channel} {way.address}: {way.state}" + (f" ({way.error})" if way.error else "")


def say_if_unwatched() -> None:
    calendar, user = opened()
    if not calendar.watching.watcher(user):
        note(f"No watcher is running, so nothing is being recorded. {START_ONE}")
