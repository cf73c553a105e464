"""The commands and their flags. Each imports what it needs, so that `--help` stays quick."""

from typing import Annotated

import typer

from hive.core import parse_duration
from hive.core.cli import Cwd, Env, Except, Json, On, Setup, Words, new_app, program_from
from hive.reserve.service.values import Request, parse_booking_id

app = new_app(
    """Book GPUs, and run programs on them. With no command, show every GPU and your bookings.

    Example: hive reserve 2 --for 4h
    """,
    default="book",
)

Count = Annotated[int, typer.Argument(metavar="N", help="How many GPUs, all on one node.")]
For = Annotated[str, typer.Option("--for", metavar="DURATION", help="Such as 90m, 4h or 2d.")]
Title = Annotated[str | None, typer.Option("--title", metavar="TEXT", help="What it is for.")]


@app.callback(invoke_without_command=True)
def overview(context: typer.Context, as_json: Json = False) -> None:
    if command := context.invoked_subcommand:
        context.default_map = {command: {"as_json": as_json}}
        return
    from hive.reserve.cli import commands

    commands.overview(as_json=as_json)


@app.command()
def book(
    count: Count,
    duration: For,
    on: On = None,
    exclude: Except = None,
    title: Title = None,
    as_json: Json = False,
) -> None:
    """Book N GPUs from now. The word `book` may be left out.

    Example: hive reserve 2 --for 4h --on @a100 --title "ablation"
    """
    from hive.reserve.cli import commands

    commands.book(_request(count, duration, on, exclude, title), as_json=as_json)


@app.command("list")
def list_bookings(
    everything: Annotated[
        bool, typer.Option("--all", "-a", help="Everyone's, ended and cancelled too.")
    ] = False,
    as_json: Json = False,
) -> None:
    """List your active and upcoming bookings.

    Example: hive reserve list --all
    """
    from hive.reserve.cli import commands

    commands.list_bookings(everything=everything, as_json=as_json)


@app.command()
def cancel(
    booking: Annotated[str, typer.Argument(metavar="ID", help="The booking's number.")],
    as_json: Json = False,
) -> None:
    """Cancel a booking of yours, and free its GPUs.

    Example: hive reserve cancel 12
    """
    from hive.reserve.cli import commands

    commands.cancel(parse_booking_id(booking), as_json=as_json)


@app.command()
def run(
    count: Count,
    words: Words,
    duration: For,
    on: On = None,
    exclude: Except = None,
    title: Title = None,
    env: Env = None,
    cwd: Cwd = None,
    setup: Setup = None,
    as_json: Json = False,
) -> None:
    """Book N GPUs, run a program on them, and release them.

    The program is ended when the booking ends. Its exit status becomes this command's.

    Example: hive reserve run 2 --for 4h -- python train.py
    """
    from hive.reserve.cli.running import run_booked

    program = program_from(words, env=env, cwd=cwd, setup=setup)
    request = _request(count, duration, on, exclude, title)
    raise typer.Exit(run_booked(request, program, as_json=as_json))


def _request(
    count: int, duration: str, on: list[str] | None, exclude: list[str] | None, title: str | None
) -> Request:
    return Request(
        count=count,
        duration=parse_duration(duration),
        on=tuple(on or ()),
        exclude=tuple(exclude or ()),
        title=title,
    )
