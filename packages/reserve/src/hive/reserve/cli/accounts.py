"""An account on a team's server."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from hive.core import format_time
from hive.core.cli import Json, new_app, note, print_json, print_line, warn
from hive.reserve.cli.options import argument, end_from, option
from hive.reserve.cli.rules import current_rules, group_listing, print_listing
from hive.reserve.cli.session import my_account
from hive.reserve.cli.users import Email, Join, NoDefaultGroups, UserName
from hive.reserve.cli.views import sentences

app = new_app()

Server = Annotated[str | None, argument("[URL]", "By default, the server that is in use.")]
Name = Annotated[str | None, option("--user", "NAME", "Your Unix name on the nodes.")]
PasswordStdin = Annotated[bool, option("--password-stdin", None, "Read it there, and ask nothing.")]
CaFile = Annotated[Path | None, option("--ca-file", "FILE", "Trust this authority for the server.")]
AllowHttp = Annotated[bool, option("--allow-http", None, "Accept a server that has no TLS.")]


@app.command()
def login(
    url: Annotated[
        str | None, argument("[URL]", "The server, or the link of an invitation or of its setup.")
    ] = None,
    name: Name = None,
    password_stdin: PasswordStdin = False,
    token_stdin: Annotated[
        bool, option("--token-stdin", None, "Read an API token there, in place of a password.")
    ] = False,
    ca_file: CaFile = None,
    allow_http: AllowHttp = False,
    as_json: Json = False,
) -> None:
    """Use a team's server from now on. Its nodes join your inventory.

    Example: hive reserve login https://hive.lab.example
    """
    from hive.reserve.cli.login import LoginFlow

    with LoginFlow(url, ca_file=ca_file, allow_http=allow_http, as_json=as_json) as flow:
        if token_stdin:
            flow.enter_with_token(alone=not (name or password_stdin))
        else:
            flow.enter(name, from_stdin=password_stdin)


@app.command()
def signup(
    url: Server = None,
    name: Name = None,
    node: Annotated[
        str | None, option("--on -w", "NODE", "One of the server's. By default, this machine.")
    ] = None,
    email: Annotated[str | None, option("--email", "ADDRESS", "For your notices.")] = None,
    password_stdin: PasswordStdin = False,
    ca_file: CaFile = None,
    allow_http: AllowHttp = False,
    as_json: Json = False,
) -> None:
    """Get an account on a server by proving that a Unix account on a node is yours.

    It logs in to the node with your own SSH settings, and makes a link in /tmp for a moment.

    Example: hive reserve signup https://hive.lab.example --on gpu01
    """
    from hive.reserve.cli.login import LoginFlow

    with LoginFlow(url, ca_file=ca_file, allow_http=allow_http, as_json=as_json) as flow:
        flow.sign_up(name, node, email, from_stdin=password_stdin)


@app.command()
def logout(url: Server = None, as_json: Json = False) -> None:
    """Forget a server and its nodes, and revoke the token that `login` made.

    Example: hive reserve logout
    """
    from hive.reserve.cli.login import log_out

    log_out(url, as_json=as_json)


account = new_app(
    "Show your account on the server, or change it.\n\nExample: hive reserve account password"
)


@account.callback(invoke_without_command=True)
def show_account(context: typer.Context, as_json: Json = False) -> None:
    if context.invoked_subcommand:
        return
    accounts = my_account()
    me = accounts.me()
    if as_json:
        facts = {"name": me.name, "role": me.role, "email": me.email, "groups": me.groups}
        print_json({"server": accounts.url} | facts)
    else:
        groups = f", in {', '.join(me.groups)}" if me.groups else ""
        print_line(f"You are the {me.role} {me.name} on {accounts.url}{groups}.")


@account.command("password")
def change_password(
    from_stdin: Annotated[
        bool, option("--password-stdin", None, "Read the current and the new one, a line each.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Change your password. Browsers are logged out, and tokens stay.

    Example: hive reserve account password
    """
    from hive.reserve.cli.login import new_password, read_password

    accounts = my_account()
    current = read_password("Current password", from_stdin=from_stdin)
    accounts.change_password(current, new_password(from_stdin=from_stdin))
    print_json({"server": accounts.url}) if as_json else print_line("Changed your password.")


@account.command("feed")
def add_feed(
    everyone: Annotated[bool, option("--all -a", None, "Of everyone's bookings.")] = False,
    as_json: Json = False,
) -> None:
    """Make a private address at which a calendar app can subscribe to your bookings.

    Example: hive reserve account feed
    """
    accounts = my_account()
    token = accounts.add_token("calendar feed", kind="feed")
    url = f"{accounts.url}/feeds/{token.secret}.ics" + "?everyone=true" * everyone
    print_json({"id": token.id, "url": url}) if as_json else print_line(url)
    note(f"Whoever has it can read the feed, until `hive reserve tokens remove {token.id}`.")


def _when(moment: datetime | None) -> str | None:
    return format_time(moment) if moment else None


def _list_tokens(as_json: bool) -> None:
    found = my_account().tokens()
    if as_json:
        print_json([dict(one) for one in found])
        return
    rows = [
        [t.id, t.kind, t.label, *map(_when, (t.created_at, t.last_used_at, t.expires_at))]
        for t in found
    ]
    print_listing("ID, KIND, LABEL, MADE, LAST USED, EXPIRES", rows, if_none="You have no tokens.")


tokens = group_listing(
    "List, add and revoke your API tokens.\n\nExample: hive reserve tokens add ci", _list_tokens
)


@tokens.command("add")
def add_token(
    label: Annotated[str, argument("LABEL", "What it is for.")],
    until: Annotated[str | None, option("--until", "TIME", "When it expires.")] = None,
    as_json: Json = False,
) -> None:
    """Make a token that acts as you. It is shown this once.

    Example: hive reserve tokens add ci --until "in 90d"
    """
    token = my_account().add_token(label, expires_at=end_from(until, None))
    print_json(dict(token)) if as_json else print_line(token.secret)
    note(f"That is token {token.id}. `hive reserve login URL --token-stdin` takes it.")


@tokens.command("remove")
def remove_token(
    number: Annotated[int, argument("ID", "The token's number.")], as_json: Json = False
) -> None:
    """Revoke a token, or a feed.

    Example: hive reserve tokens remove 3
    """
    my_account().remove_token(number)
    print_json({"id": number}) if as_json else print_line(f"Revoked token {number}.")


def _list_invitations(as_json: bool) -> None:
    found = my_account().invitations()
    if as_json:
        print_json([dict(one) for one in found])
        return
    rows = [[one.id, one.name, _when(one.expires_at)] for one in found]
    print_listing("ID, USER, EXPIRES", rows, if_none="No invitation is open.")


invitations = group_listing(
    "Invite people to the server.\n\nExample: hive reserve invitations add bob", _list_invitations
)


@invitations.command("add")
def invite(
    name: UserName,
    admin: Annotated[bool, option("--admin", None, "They set the rules too.")] = False,
    email: Email = None,
    join: Join = None,
    no_default_groups: NoDefaultGroups = False,
    as_json: Json = False,
) -> None:
    """Print a link that lets its first visitor set this user's password.

    You vouch that the Unix name is theirs. For a user who has an account, it is a password reset.

    Example: hive reserve invitations add bob --group students
    """
    accounts = my_account()
    if (admin or email or join or no_default_groups) and f"user:{name}" in current_rules().versions:
        warn(f"{name} is a user already, and stays unchanged. Use `hive reserve users set`.")
    made = accounts.invite(
        name, admin=admin, email=email, groups=join or (), default_groups=not no_default_groups
    )
    print_json(dict(made)) if as_json else print_line(made.link)
    note(f"Give it to {name} alone, to open in a browser or with `hive reserve login 'LINK'`.")
    note(f"It works once, {sentences.period(None, made.expires_at)}.")


@invitations.command("remove")
def withdraw(
    number: Annotated[int, argument("ID", "The invitation's number.")], as_json: Json = False
) -> None:
    """Withdraw an invitation. The user stays.

    Example: hive reserve invitations remove 3
    """
    my_account().withdraw(number)
    print_json({"id": number}) if as_json else print_line(f"Withdrew invitation {number}.")
