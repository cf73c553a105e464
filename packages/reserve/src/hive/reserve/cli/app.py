"""`hive reserve`. Commands import what is heavy only when they run, so `--help` stays quick."""

from typing import Annotated

import typer

from hive.core.cli import Except, Json, On, new_app
from hive.reserve.cli.commands import (
    accounts,
    booking,
    jobs,
    looking,
    people,
    programs,
    rules,
    serving,
    upkeep,
)
from hive.reserve.cli.options import Unfolded

app = new_app(
    """Book GPUs, and run programs on them. With no command, show every GPU and your bookings.

    Example: hive reserve 2 --for 4h
    """,
    default="book",
)
for commands in (booking.app, programs.app, jobs.app, looking.app, serving.app, accounts.app):
    app.add_typer(commands)
for name, group in {
    "account": accounts.account,
    "tokens": accounts.tokens,
    "invitations": accounts.invitations,
    "users": people.users,
    "groups": people.groups,
    "grants": rules.grants,
    "limits": rules.limits,
    "quotas": rules.quotas,
    "maintenance": upkeep.maintenance,
    "import": upkeep.importers,
}.items():
    app.add_typer(group, name=name)
app.add_typer(upkeep.app)


@app.callback(invoke_without_command=True)
def overview(
    context: typer.Context,
    on: On = None,
    exclude: Except = None,
    unfolded: Unfolded = False,
    watch: Annotated[bool, typer.Option("--watch", help="Keep it live until Ctrl-C.")] = False,
    as_json: Json = False,
) -> None:
    if context.invoked_subcommand:
        return
    from hive.reserve.cli.watching import StatusView

    lookout = StatusView(on=tuple(on or ()), exclude=tuple(exclude or ()), unfolded=unfolded)
    if watch:
        lookout.watch(as_json=as_json)
    else:
        lookout.show(as_json=as_json)
