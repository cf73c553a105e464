"""Starts, finds and ends detached runs, which outlive their client."""

from collections.abc import Iterable, Sequence
from datetime import timedelta

from hive.core import (
    Connections,
    InputError,
    Inventory,
    Node,
    Program,
    RankResult,
    Run,
    RunResult,
    Target,
    fold_names,
    load_inventory,
    select,
)

_NOT_STARTED = (125, 255)


async def start(
    targets: Sequence[Target],
    program: Program,
    *,
    distributed: bool,
    timeout: timedelta | None,
    fanout: int,
) -> tuple[Run, list[RankResult]]:
    """Start a detached run, and return it with the results of the ranks that could not start."""
    async with Connections() as connections:
        run = await Run.start(
            connections,
            targets,
            program,
            detach=True,
            distributed=distributed,
            timeout=timeout,
            fanout=fanout,
        )
        results = await run.poll()
    return run, [r for r in results if r and r.error and r.exit_code in _NOT_STARTED]


def ranks_of(run_id: str, nodes: Iterable[Node] | None = None) -> list[Target]:
    """Return the ranks of a run, whichever machine started it, optionally only those on `nodes`."""
    run_id = run_id.strip().removeprefix("run:")
    if not run_id.isalnum():
        raise InputError(f"'{run_id}' is not a run's id.", remedy="`hive cluster runs` lists them.")
    wanted = {node.name: node for node in nodes or ()}
    ranks = select(f"run:{run_id}", inventory=Inventory([*load_inventory(), *wanted.values()]))
    if nodes is None:
        return ranks
    if chosen := [rank for rank in ranks if rank.node.name in wanted]:
        return chosen
    where = fold_names(rank.node.name for rank in ranks)
    raise InputError(f"run:{run_id} is on {where}, not on {fold_names(wanted)}.")


async def wait(run_id: str) -> RunResult:
    """Wait until every rank of a run has ended, and return the result."""
    async with Connections() as connections:
        return await Run.open(connections, run_id).wait()


async def kill(run_id: str, grace: timedelta | None) -> bool:
    """End every rank of a run, and return whether any was still running."""
    async with Connections() as connections:
        run = Run.open(connections, run_id)
        was_running = None in await run.poll()
        await run.stop(grace=grace)
    return was_running
