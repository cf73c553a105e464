"""Bare `hive profile`: what can be profiled now."""

import getpass
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from hive.core import (
    HiveError,
    claims_on,
    fold_names,
    format_time,
    load_inventory,
    recent_runs,
    select,
    shorten,
)
from hive.core.cli import note, print_json, print_table, progress

_COMMAND_WIDTH = 60
_WAYS_TO_START = """\
hive profile run -- python x.py  start it, and trace PyTorch or sample Python
hive profile run:ID              record a run that hive started, as it goes on
hive profile job:ID              the same for a job of `hive reserve jobs`
hive profile HOST:PORT           record JAX or TensorFlow through its server
hive profile pid:N               sample any other Python process, with py-spy
hive profile report PATH         say why it is slow, also from torch.profiler"""


class _Running(NamedTuple):
    source: str
    id: str
    nodes: list[str]
    started_at: datetime | None = None
    command: str | None = None


def show_running(*, as_json: bool) -> None:
    with progress("Looking for your jobs"):
        found = list({each.id: each for each in (*_runs(), *_jobs())}.values())
    if as_json:
        print_json([each._asdict() for each in found])
        return
    if found:
        print_table(["SOURCE", "STARTED", "NODES", "COMMAND"], map(_row, found))
    else:
        note("No job of yours is running, nor any run that was started from this machine.")
    note(f"\n{_WAYS_TO_START}")


def _runs() -> Iterator[_Running]:
    for run in recent_runs():
        nodes = [target.node.name for target in run.targets]
        yield _Running(f"run:{run.id}", run.id, nodes, run.started_at, run.command)


def _jobs() -> Iterator[_Running]:
    """A job claims its nodes, and its selector gives a run only while it is running."""
    nodes = list(load_inventory())
    mine = {node.user for node in nodes if node.secondhand}
    with suppress(KeyError, OSError):  # An account may have no name.
        mine.add(getpass.getuser())
    held = (one.what for one in claims_on(nodes) if one.kind == "hold" and one.holder in mine)
    for job in dict.fromkeys(what for what in held if what.startswith("job:")):
        with suppress(HiveError):
            if (ranks := select(job)) and ranks[0].run:
                yield _Running(job, ranks[0].run, [rank.node.name for rank in ranks])


def _row(one: _Running) -> list[object]:
    started = one.started_at and format_time(one.started_at)
    command = one.command and shorten(one.command, _COMMAND_WIDTH)
    return [one.source, started, fold_names(one.nodes), command]
