"""Implements `hive profile run`, which starts a program and records it from its start."""

import io
import json
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout

from hive.core import HiveError, Program, RunResult, Target, block, load_inventory, select
from hive.core.cli import print_json, progress, run_attached, warn
from hive.profiler.captures.hook_client import collect_whole_run
from hive.profiler.captures.injection import with_whole_run_request
from hive.profiler.captures.logdir import Capture, Destination, open_destination
from hive.profiler.captures.options import CaptureOptions
from hive.profiler.captures.session import CaptureSession
from hive.profiler.captures.sources import this_machine
from hive.profiler.cli.output import capture_document, show_next_step

_NEVER_STARTED = 125


def targets_for(on: list[str] | None, exclude: list[str] | None) -> list[Target]:
    """Return the nodes that --on and --except select, or this machine if neither is given."""
    if on or exclude:
        return select(on or None, exclude=exclude)
    return [Target(this_machine(load_inventory()))]


def run_recorded(
    targets: Sequence[Target],
    program: Program,
    options: CaptureOptions,
    logdir: str,
    *,
    distributed: bool,
    as_json: bool,
) -> int:
    """Run and record a program, and return its exit code whether or not it gave a trace."""
    program = with_whole_run_request(program, options)
    # The launcher's JSON is nested in this command's, since stdout may hold only one document.
    launcher_json = io.StringIO()
    with open_destination(logdir) as destination:
        with redirect_stdout(launcher_json) if as_json else nullcontext():
            result = run_attached(targets, program, distributed=distributed, as_json=as_json)
        capture = _fetch(result, options, destination)
    if as_json:
        ranks = json.loads(launcher_json.getvalue())
        saved = capture and capture_document(capture)
        print_json(
            {"run": result.id, "exit_code": result.exit_code, "ranks": ranks, "capture": saved}
        )
    return result.exit_code


def _fetch(result: RunResult, options: CaptureOptions, destination: Destination) -> Capture | None:
    started = [
        rank.target for rank in result.ranks if rank.exit_code != _NEVER_STARTED or not rank.error
    ]
    if not started:
        return None
    session = CaptureSession(options, destination.folder)
    try:
        with progress("Fetching the traces"):
            block(collect_whole_run(session, started))
            capture = destination.finish(session)
    except HiveError as error:
        warn(str(error))
        return None
    show_next_step(capture)
    return capture
