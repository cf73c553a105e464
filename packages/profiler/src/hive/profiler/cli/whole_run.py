"""`hive profile run`."""

import io
import json
import socket
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout
from pathlib import Path

from hive.core import HiveError, Node, Program, RunResult, Target, block, load_inventory, select
from hive.core.cli import print_json, progress, run_attached, warn
from hive.profiler.capturing.injection import sampled_from_the_start
from hive.profiler.capturing.logdir import Capture, capture_folder
from hive.profiler.capturing.sampling import collect_whole_run
from hive.profiler.cli.output import capture_document, show_next_step

_NEVER_STARTED = 125


def targets_for(on: list[str] | None, exclude: list[str] | None) -> list[Target]:
    if on or exclude:
        return select(on or None, exclude=exclude)
    here = load_inventory().get("local") or Node(name=socket.gethostname(), local=True)
    return [Target(here)]


def run_sampled(
    targets: Sequence[Target], program: Program, logdir: str, *, distributed: bool, as_json: bool
) -> int:
    """Returns the program's status, whether or not it gave a trace."""
    program = sampled_from_the_start(program)
    # The launcher's JSON becomes a part of ours, since stdout may hold only one document.
    launcher_json = io.StringIO()
    with capture_folder(logdir) as folder:
        with redirect_stdout(launcher_json) if as_json else nullcontext():
            result = run_attached(targets, program, distributed=distributed, as_json=as_json)
        capture = _collect(result, folder)
    if as_json:
        ranks = json.loads(launcher_json.getvalue())
        saved = capture and capture_document(capture)
        print_json(
            {"run": result.id, "exit_code": result.exit_code, "ranks": ranks, "capture": saved}
        )
    return result.exit_code


def _collect(result: RunResult, folder: Path) -> Capture | None:
    started = [
        rank.target for rank in result.ranks if rank.exit_code != _NEVER_STARTED or not rank.error
    ]
    if not started:
        return None
    try:
        with progress("Fetching the samples"):
            capture = block(collect_whole_run(started, folder))
    except HiveError as error:
        warn(str(error))
        return None
    show_next_step(capture)
    return capture
