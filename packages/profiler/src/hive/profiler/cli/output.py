"""What the commands print."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hive.core import fold_names, format_time
from hive.core.cli import note, print_json, print_line, print_table, warn

if TYPE_CHECKING:
    from hive.core import RunRecord
    from hive.profiler import Capture

_WAYS_TO_START = """\
hive profile run -- python train.py   sample a Python program from start to end
hive profile run:ID                   sample a run that hive started, while it goes on
hive profile HOST:PORT                record JAX or TensorFlow through its profiler server
hive profile report PATH              total a trace, also one from torch.profiler"""


def show_runs(runs: Sequence[RunRecord], *, as_json: bool) -> None:
    if as_json:
        print_json([_run_document(run) for run in runs])
        return
    if runs:
        print_table(["Run", "Started", "Nodes", "Command"], map(_run_row, runs))
    else:
        print_line("No run that was started from this machine is going on.")
    note(f"\n{_WAYS_TO_START}")


def _run_document(run: RunRecord) -> dict[str, object]:
    nodes = [target.node.name for target in run.targets]
    return {"id": run.id, "started_at": run.started_at, "nodes": nodes, "command": run.command}


def _run_row(run: RunRecord) -> list[str]:
    nodes = fold_names(target.node.name for target in run.targets)
    return [f"run:{run.id}", format_time(run.started_at), nodes, run.command]


def capture_document(capture: Capture) -> dict[str, object]:
    missing = [{"source": source, "error": why} for source, why in capture.missing.items()]
    return {"folder": capture.folder, "files": capture.files, "missing": missing}


def show_capture(capture: Capture, *, as_json: bool) -> None:
    if as_json:
        print_json(capture_document(capture))
    else:
        for file in capture.files:
            print_line(str(file))
    show_next_step(capture)


def show_next_step(capture: Capture) -> None:
    for source, why in capture.missing.items():
        warn(why if source in why else f"{source}: {why}")
    note(f"Next: hive profile report {shlex.quote(str(capture.folder))}")
