"""The commands that act on any nodes of the inventory."""

from typing import Annotated

import typer

from hive import core
from hive.core import cli
from hive.core.cli import Cwd, Env, Except, Json, On, Setup, Words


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
        int, typer.Option(metavar="N", min=1, help="Run on at most this many nodes at a time.")
    ] = 64,
    distributed: Annotated[
        bool,
        typer.Option(
            "--distributed", help="One job: start all ranks together, and end all if one fails."
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """Run a command on many nodes at once.

    Example: hive cluster run -w @sandbox -- nvidia-smi -L
    """
    program = cli.program_from(words, env=env, cwd=cwd, setup=setup)
    limit = None if timeout is None else core.parse_duration(timeout)
    targets = core.select(on, exclude=exclude)
    result = cli.run_attached(
        targets, program, distributed=distributed, timeout=limit, fanout=fanout, as_json=as_json
    )
    raise typer.Exit(result.exit_code)
