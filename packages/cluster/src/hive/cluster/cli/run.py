"""`run` and `hostfile`, on any nodes of the inventory."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import nullcontext
from datetime import timedelta
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from hive import core
from hive.cluster.cli.grouped_output import grouped
from hive.core import HiveError, InputError, cli
from hive.core.cli import Cwd, Distributed, Env, Except, Json, On, Setup, Words, Yes

if TYPE_CHECKING:
    from hive.core import Program, Target


class Then(StrEnum):
    STOP = "stop"


def run(
    words: Words,
    on: On = None,
    exclude: Except = None,
    env: Env = None,
    cwd: Cwd = None,
    setup: Setup = None,
    timeout: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="End the program after this, such as 90s."),
    ] = None,
    fanout: Annotated[
        int, typer.Option(metavar="COUNT", min=1, help="Run on at most so many nodes at a time.")
    ] = 64,
    distributed: Distributed = False,
    gather: Annotated[
        bool, typer.Option("--gather", "-b", help="Show equal output once, when all have ended.")
    ] = False,
    no_stdin: Annotated[
        bool, typer.Option("--no-stdin", help="Leave stdin alone, as in a `read` loop.")
    ] = False,
    detach: Annotated[
        bool, typer.Option("--detach", "-d", help="Leave it running, and print its id.")
    ] = False,
    then: Annotated[
        Then | None,
        typer.Option(metavar="stop", help="With --detach: stop the cluster when the run ends."),
    ] = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Run a command on many nodes at once.

    Example: hive cluster run -w @sandbox -- nvidia-smi -L
    """
    if then and not detach:
        raise InputError("--then is for a detached run.", remedy="Add --detach.")
    if gather and (detach or as_json):
        raise InputError(f"--gather cannot be combined with --{'detach' if detach else 'json'}.")
    program = cli.program_from(words, env=env, cwd=cwd, setup=setup)
    limit = None if timeout is None else core.parse_duration(timeout)
    targets = core.select(on, exclude=exclude)
    _warn_of_background(program)
    if then:
        _agree_to_stop(targets, yes=yes)
    if detach:
        raise typer.Exit(_detach(targets, program, distributed, limit, fanout, then, as_json))
    if no_stdin:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with grouped() if gather else nullcontext() as on_output:
        result = cli.run_attached(
            targets,
            program,
            distributed=distributed,
            timeout=limit,
            fanout=fanout,
            as_json=as_json,
            on_output=on_output,
        )
    raise typer.Exit(result.exit_code)


def hostfile(
    on: On = None,
    exclude: Except = None,
    slots: Annotated[
        int | None,
        typer.Option(metavar="COUNT", min=1, help="For each node. By default its number of GPUs."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Print a hostfile for MPI, Horovod or DeepSpeed.

    Example: hive cluster hostfile -w @train > hostfile
    """
    from hive.cluster.shell.hostfile import as_text, hosts_of

    targets = core.select(on, exclude=exclude)
    with cli.progress("Counting GPUs"):
        hosts = hosts_of(targets, slots)
    if as_json:
        cli.print_json([host._asdict() for host in hosts])
    else:
        cli.print_line(as_text(hosts).rstrip())


def _warn_of_background(program: Program) -> None:
    if isinstance(program.command, str) and re.search(r"(?<![&\\])&\s*$", program.command):
        cli.warn("What `&` leaves in the background ends with the run. Use --detach in its place.")


def _agree_to_stop(targets: Sequence[Target], *, yes: bool) -> None:
    from hive.cluster.autostop import check_stop_after

    for warning in check_stop_after(targets, terminate_spot=yes):
        cli.warn(warning)
    clusters = {target.node.cluster for target in targets}
    nodes = [node for node in core.load_inventory() if node.cluster in clusters]
    cli.confirm_claims(nodes, "Stop these nodes when the run ends?", yes=yes, keeps_files=True)


def _detach(
    targets: Sequence[Target],
    program: Program,
    distributed: bool,
    timeout: timedelta | None,
    fanout: int,
    then: Then | None,
    as_json: bool,
) -> int:
    from hive.cluster.shell import detached

    with cli.progress("Starting"):
        started, failed = core.block(
            detached.start(
                targets, program, distributed=distributed, timeout=timeout, fanout=fanout
            )
        )
        stopping = _stop_after(started.id, started.targets) if then else []
    errors = {result.target: result.error for result in failed}
    if as_json:
        ranks = [
            {"node": t.node.name, "rank": t.rank, "error": errors.get(t)} for t in started.targets
        ]
        cli.print_json({"id": started.id, "ranks": ranks, "then_stops": stopping})
    else:
        cli.print_line(started.id)
        where = core.fold_names(t.node.name for t in started.targets if t not in errors)
        cli.note(f"Started on {where or 'no node'}. See `hive cluster logs -f {started.id}`.")
        for name in stopping:
            cli.note(f"{name} will stop when it ends.")
    return max((result.exit_code for result in failed), default=0)


def _stop_after(run_id: str, ranks: Sequence[Target]) -> list[str]:
    from hive.cluster.autostop import stop_after

    try:
        return list(stop_after(ranks))
    except HiveError as error:
        raise HiveError(
            f"run:{run_id} has started, but its cluster may not stop after it. {error.message}",
            remedy=f"Run `hive cluster stop` when it has ended, or `hive cluster kill {run_id}`.",
        ) from error
