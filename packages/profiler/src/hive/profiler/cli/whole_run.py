"""`hive profile run`."""

import io
import json
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout

from hive.core import HiveError, Program, RunResult, Target, block, load_inventory, select
from hive.core.cli import print_json, progress, run_attached, warn
from hive.profiler.capturing.injection import recorded_from_the_start
from hive.profiler.capturing.logdir import Capture, Destination, destination
from hive.profiler.capturing.options import Options
from hive.profiler.capturing.ranks import collect
from hive.profiler.capturing.session import Session
from hive.profiler.capturing.sources import this_machine
from hive.profiler.cli.output import capture_document, show_next_step

_NEVER_STARTED = 125


def targets_for(on: list[str] | None, exclude: list[str] | None) -> list[Target]:
    if on or exclude:
        return select(on or None, exclude=exclude)
    return [Target(this_machine(load_inventory()))]


def run_recorded(
    targets: Sequence[Target],
    program: Program,
    options: Options,
    logdir: str,
    *,
    distributed: bool,
    as_json: bool,
) -> int:
    """Returns the program's status, whether or not it gave a trace."""
    program = recorded_from_the_start(program, options)
    # The launcher's JSON becomes a part of ours, since stdout may hold only one document.
    launcher_json = io.StringIO()
    with destination(logdir) as place:
        with redirect_stdout(launcher_json) if as_json else nullcontext():
            result = run_attached(targets, program, distributed=distributed, as_json=as_json)
        capture = _fetch(result, options, place)
    if as_json:
        ranks = json.loads(launcher_json.getvalue())
        saved = capture and capture_document(capture)
        print_json(
            {"run": result.id, "exit_code": result.exit_code, "ranks": ranks, "capture": saved}
        )
    return result.exit_code


def _fetch(result: RunResult, options: Options, place: Destination) -> Capture | None:
    started = [
        rank.target for rank in result.ranks if rank.exit_code != _NEVER_STARTED or not rank.error
    ]
    if not started:
        return None
    session = Session(options, place.folder)
    try:
        with progress("Fetching the traces"):
            block(collect(session, started))
            capture = place.keep(session)
    except HiveError as error:
        warn(str(error))
        return None
    show_next_step(capture)
    return capture
