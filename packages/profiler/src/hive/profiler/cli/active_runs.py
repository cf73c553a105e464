"""Lists the runs and jobs that can be profiled now, for `hive profile` without a command."""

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


class _ActiveRun(NamedTuple):
    source: str
    id: str
    nodes: list[str]
    started_at: datetime | None = None
    command: str | None = None


def show_active_runs(*, as_json: bool) -> None:
    """Print the user's active runs and jobs, and the ways to start profiling."""
    with progress("Looking for your jobs"):
        active = list({run.id: run for run in (*_runs(), *_jobs())}.values())
    if as_json:
        print_json([run._asdict() for run in active])
        return
    if active:
        print_table(["SOURCE", "STARTED", "NODES", "COMMAND"], map(_row, active))
    else:
        note("No job of yours is running, nor any run that was started from this machine.")
    note(f"\n{_WAYS_TO_START}")


def _runs() -> Iterator[_ActiveRun]:
    for run in recent_runs():
        nodes = [target.node.name for target in run.targets]
        yield _ActiveRun(f"run:{run.id}", run.id, nodes, run.started_at, run.command)


def _jobs() -> Iterator[_ActiveRun]:
    """Yield the user's running jobs, found through their claims on nodes.

    A job's selector gives a run only while the job is running.
    """
    nodes = list(load_inventory())
    own_accounts = {node.user for node in nodes if node.secondhand}
    with suppress(KeyError, OSError):  # An account may have no name.
        own_accounts.add(getpass.getuser())
    held = (
        claim.what
        for claim in claims_on(nodes)
        if claim.kind == "hold" and claim.holder in own_accounts
    )
    for job in dict.fromkeys(what for what in held if what.startswith("job:")):
        with suppress(HiveError):
            if (ranks := select(job)) and ranks[0].run:
                yield _ActiveRun(job, ranks[0].run, [rank.node.name for rank in ranks])


def _row(run: _ActiveRun) -> list[object]:
    started = run.started_at and format_time(run.started_at)
    command = run.command and shorten(run.command, _COMMAND_WIDTH)
    return [run.source, started, fold_names(run.nodes), command]
