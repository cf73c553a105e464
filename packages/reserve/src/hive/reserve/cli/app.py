"""Assembles `hive reserve` from its commands.

Commands import heavy modules only when they run, so `--help` stays quick.
"""

from typing import Annotated

import typer

from hive.core.cli import Except, Json, On, new_app
from hive.reserve.cli import (
    accounts,
    bookings,
    calendar,
    jobs,
    maintenance,
    nodes,
    reports,
    rules,
    users,
    watcher,
)
from hive.reserve.cli.options import Unfolded
from hive.reserve.cli.runs import commands as runs

app = new_app(
    """Book GPUs, and run programs on them. With no command, show every GPU and your bookings.

    Example: hive reserve 2 --for 4h
    """,
    default="book",
)
for module in (bookings, runs, jobs, calendar, nodes, reports, watcher, accounts):
    app.add_typer(module.app)
for name, group in {
    "account": accounts.account,
    "tokens": accounts.tokens,
    "invitations": accounts.invitations,
    "users": users.users,
    "groups": users.groups,
    "grants": rules.grants,
    "limits": rules.limits,
    "quotas": rules.quotas,
    "maintenance": maintenance.maintenance,
    "import": calendar.importers,
}.items():
    app.add_typer(group, name=name)


@app.callback(invoke_without_command=True)
def overview(
    context: typer.Context,
    on: On = None,
    exclude: Except = None,
    unfolded: Unfolded = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep refreshing the view until Ctrl-C.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show every GPU and your bookings, unless a command was given."""
    if context.invoked_subcommand:
        return
    from hive.reserve.cli.views.status import StatusView

    view = StatusView(on=tuple(on or ()), exclude=tuple(exclude or ()), unfolded=unfolded)
    if watch:
        view.watch(as_json=as_json)
    else:
        view.show(as_json=as_json)
