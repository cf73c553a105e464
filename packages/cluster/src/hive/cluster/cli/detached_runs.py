"""The `runs`, `logs`, `attach` and `kill` commands, which ask the nodes and so work anywhere."""

from __future__ import annotations

import signal
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hive import core
from hive.core import HiveError, InputError, cli
from hive.core.cli import Except, Follow, Json, On, Tail

if TYPE_CHECKING:
    from hive.core import FoundRun, RankResult, RunResult, Target

_STATES = {
    0: "succeeded",
    124: "timed-out",
    255: "lost",
    **{128 + number: "killed" for number in (signal.SIGINT, signal.SIGKILL, signal.SIGTERM)},
}
_COMMAND_WIDTH = 60


def runs(
    on: On = None,
    exclude: Except = None,
    everything: Annotated[
        bool, typer.Option("--all", "-a", help="Also list the attached runs that have ended.")
    ] = False,
    as_json: Json = False,
) -> None:
    """List the detached runs and whatever is running, newest first.

    Example: hive cluster runs -w @train
    """
    descriptions = [
        _describe(run) for run in _find(on, exclude) if everything or _is_detached_or_running(run)
    ]
    if as_json:
        cli.print_json(descriptions)
    elif descriptions:
        columns = ["ID", "STATE", "EXIT", "STARTED", "NODES", "COMMAND"]
        cli.print_table(columns, map(_row, descriptions), right=["EXIT"])
    else:
        cli.note("There are no runs. `hive cluster run --detach -- COMMAND` starts one.")


def logs(
    run_id: Annotated[
        str | None,
        typer.Argument(
            metavar="[ID]", help="The run's id. By default the newest that `runs` lists."
        ),
    ] = None,
    on: On = None,
    exclude: Except = None,
    follow: Follow = False,
    tail: Tail = None,
    as_json: Json = False,
) -> None:
    """Show what a run has printed.

    Example: hive cluster logs -f 3f9a1c07be
    """
    from hive.cluster.cli import log_views
    from hive.cluster.shell import detached, logs

    nodes = [t.node for t in core.select(on or "all", exclude=exclude)] if on or exclude else None
    run_id = _newest(on, exclude) if run_id is None else run_id
    with cli.progress("Looking for the run"):
        ranks = detached.ranks_of(run_id, nodes)
    view = log_views.view_for(ranks, follow=follow, as_json=as_json)
    if follow:
        result = core.block(logs.follow(ranks, view.write, tail=tail))
        view.finish({})
        _print_ending(result)
        raise typer.Exit(_exit_code(result.ranks))
    errors = core.block(logs.read(ranks, view.write, tail=tail))
    view.finish(errors)
    for error in dict.fromkeys(errors.values()):
        cli.note(f"Error: {error}")
    raise typer.Exit(1 if errors else 0)


def attach(
    run_id: Annotated[
        str, typer.Argument(metavar="ID", help="The id of the run, as `runs` lists it.")
    ],
    tail: Tail = None,
    as_json: Json = False,
) -> None:
    """Follow the output of a run that has no client, and return its exit status.

    Ctrl-C leaves the run going. `kill` ends it.

    Example: hive cluster attach 3f9a1c07be
    """
    from hive.cluster.shell import detached

    with cli.progress("Looking for the run"):
        full_id = detached.ranks_of(run_id)[0].run or run_id
    raise typer.Exit(cli.attach_to_run(full_id, tail=tail, as_json=as_json).exit_code)


def kill(
    run_ids: Annotated[
        list[str], typer.Argument(metavar="ID...", help="The runs' ids, as `runs` lists them.")
    ],
    on: Annotated[
        list[str] | None,
        typer.Option(
            "--on", "-w", metavar="SELECTOR", help="Refuse to end a run that is not on these nodes."
        ),
    ] = None,
    grace: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION", help="The time between SIGTERM and SIGKILL. By default [run] grace."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """End runs, with every process that they started on any node.

    Example: hive cluster kill 3f9a1c07be
    """
    from hive.cluster.shell import detached

    grace_period = None if grace is None else core.parse_duration(grace)
    nodes = [target.node for target in core.select(on)] if on else None
    outcomes: list[dict[str, Any]] = []
    with cli.progress("Ending"):
        for run_id in [
            detached.ranks_of(given_id, nodes)[0].run or given_id for given_id in run_ids
        ]:
            try:
                was_running, error = core.block(detached.kill(run_id, grace_period)), None
            except HiveError as failure:
                was_running, error = None, failure.one_line
            outcomes.append({"id": run_id, "was_running": was_running, "error": error})
    _report_kills(outcomes, as_json=as_json)
    raise typer.Exit(1 if any(outcome["error"] for outcome in outcomes) else 0)


def _report_kills(outcomes: Sequence[dict[str, Any]], *, as_json: bool) -> None:
    if as_json:
        cli.print_json(outcomes)
    for outcome in outcomes:
        name = f"run:{outcome['id']}"
        if outcome["error"]:
            cli.note(f"Error: {name} may still be running. {outcome['error']}")
        elif not as_json:
            cli.print_line(f"Ended {name}." if outcome["was_running"] else f"{name} had ended.")


def _find(on: list[str] | None, exclude: list[str] | None) -> list[FoundRun]:
    nodes = dict.fromkeys(target.node for target in core.select(on or "all", exclude=exclude))
    if stopped := [node.name for node in nodes if node.state == "stopped"]:
        cli.note(f"Not looking at {core.fold_names(stopped)}: stopped.")
    with cli.progress("Looking for runs"):
        return core.find_runs(node for node in nodes if node.state != "stopped")


def _is_detached_or_running(run: FoundRun) -> bool:
    return run.record.detached or None in run.results


def _newest(on: list[str] | None, exclude: list[str] | None) -> str:
    if not (run := next(filter(_is_detached_or_running, _find(on, exclude)), None)):
        raise InputError("There is no run to show.", remedy="See `hive cluster runs --all`.")
    cli.note(f"run:{run.record.id}: {core.shorten(run.record.command, _COMMAND_WIDTH)}")
    return run.record.id


def _describe(run: FoundRun) -> dict[str, Any]:
    record, ended = run.record, [result for result in run.results if result]
    running = len(ended) < len(run.results)
    exit_code = None if running else _exit_code(ended)
    if exit_code == 0 and len(ended) < run.size:  # The ranks that were not seen may have failed.
        exit_code = None
    return {
        "id": record.id,
        "state": "running" if running else _state(exit_code),
        "exit_code": exit_code,
        "command": record.command,
        "started_at": record.started_at,
        "detached": record.detached,
        "has_client": run.has_client,
        "distributed": record.distributed,
        "size": run.size,
        "ranks": list(map(_describe_rank, record.targets, run.results)),
    }


def _describe_rank(target: Target, result: RankResult | None) -> dict[str, object]:
    return {
        "node": target.node.name,
        "rank": target.rank,
        "state": _state(result.exit_code) if result else "running",
        "exit_code": result and result.exit_code,
        "error": result and result.error,
    }


def _exit_code(results: Sequence[RankResult]) -> int:
    """Return a run's exit code, preferring ranks that failed over those ended because of them."""
    codes = [result.exit_code for result in results if result.exit_code]
    own_failures = [result.exit_code for result in results if result.exit_code and not result.error]
    return max(own_failures or codes, default=0)


def _state(exit_code: int | None) -> str:
    return "unknown" if exit_code is None else _STATES.get(exit_code, "failed")


def _row(run: dict[str, Any]) -> list[object]:
    nodes = core.fold_names(rank["node"] for rank in run["ranks"])
    if len(run["ranks"]) < run["size"]:
        nodes += f" ({len(run['ranks'])} of {run['size']})"
    started = core.format_time(run["started_at"])
    command = core.shorten(run["command"], _COMMAND_WIDTH)
    is_unattended = run["state"] == "running" and not run["detached"] and not run["has_client"]
    state = "running, no client" if is_unattended else run["state"]
    return [run["id"], state, run["exit_code"], started, nodes, command]


def _print_ending(result: RunResult) -> None:
    nodes_by_error: dict[str, list[str]] = {}
    for rank in result:
        if rank.error:
            nodes_by_error.setdefault(rank.error, []).append(rank.target.node.name)
    for error, names in nodes_by_error.items():
        cli.note(f"{core.fold_names(names)}: {error}")
    exit_code = _exit_code(result.ranks)
    cli.note(f"run:{result.id}: {_state(exit_code)}, with status {exit_code}.")
