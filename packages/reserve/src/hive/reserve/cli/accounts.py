"""The commands for accounts on a team's server: logins, passwords, tokens and invitations."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from hive.core import format_time
from hive.core.cli import Json, new_app, note, print_json, print_line, warn
from hive.reserve.cli.admin_changes import current_rules, group_listing, print_listing
from hive.reserve.cli.options import argument, end_from, option
from hive.reserve.cli.session import account_client
from hive.reserve.cli.users import Email, Join, NoDefaultGroups, UserName
from hive.reserve.cli.views import sentences

app = new_app()

Server = Annotated[
    str | None, argument("[URL]", "The server's address. The default is the server in use.")
]
Name = Annotated[str | None, option("--user", "NAME", "Your Unix user name on the nodes.")]
PasswordStdin = Annotated[
    bool,
    option("--password-stdin", None, "Read the password from standard input instead of prompting."),
]
CaFile = Annotated[
    Path | None, option("--ca-file", "FILE", "Trust this certificate authority for the server.")
]
AllowHttp = Annotated[bool, option("--allow-http", None, "Accept a server that has no TLS.")]


@app.command()
def login(
    url: Annotated[
        str | None, argument("[URL]", "The server's address, an invitation link or the setup link.")
    ] = None,
    name: Name = None,
    password_stdin: PasswordStdin = False,
    token_stdin: Annotated[
        bool, option("--token-stdin", None, "Log in with an API token, read from standard input.")
    ] = False,
    ca_file: CaFile = None,
    allow_http: AllowHttp = False,
    as_json: Json = False,
) -> None:
    """Log in to a team's server, and add its nodes to your inventory.

    Later commands use that server's calendar.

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
        str | None,
        option("--on -w", "NODE", "The server's node to log in to. The default is this machine."),
    ] = None,
    email: Annotated[
        str | None, option("--email", "ADDRESS", "The mail address for your notices.")
    ] = None,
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
    """Log out of a server, forget its nodes, and revoke the token that `login` made.

    Example: hive reserve logout
    """
    from hive.reserve.cli.login import log_out

    log_out(url, as_json=as_json)


account = new_app(
    "Show your account on the server, or change it.\n\nExample: hive reserve account password"
)


@account.callback(invoke_without_command=True)
def show_account(context: typer.Context, as_json: Json = False) -> None:
    """Show your account on the server, unless a command was given."""
    if context.invoked_subcommand:
        return
    accounts = account_client()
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
        bool,
        option(
            "--password-stdin",
            None,
            "Read the current and the new password from standard input, one on each line.",
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """Change your password. Your browser sessions end, and your tokens stay valid.

    Example: hive reserve account password
    """
    from hive.reserve.cli.login import new_password, read_password

    accounts = account_client()
    current = read_password("Current password", from_stdin=from_stdin)
    accounts.change_password(current, new_password(from_stdin=from_stdin))
    print_json({"server": accounts.url}) if as_json else print_line("Changed your password.")


@account.command("feed")
def add_feed(
    everyone: Annotated[
        bool, option("--all -a", None, "Include everyone's bookings in the feed.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Make a private address at which a calendar app can subscribe to your bookings.

    Example: hive reserve account feed
    """
    accounts = account_client()
    token = accounts.add_token("calendar feed", kind="feed")
    url = f"{accounts.url}/feeds/{token.secret}.ics" + "?everyone=true" * everyone
    print_json({"id": token.id, "url": url}) if as_json else print_line(url)
    note(
        "Anyone who has this address can read the feed. "
        f"To revoke it, run `hive reserve tokens remove {token.id}`."
    )


def _optional_time(moment: datetime | None) -> str | None:
    return format_time(moment) if moment else None


def _list_tokens(as_json: bool) -> None:
    own_tokens = account_client().tokens()
    if as_json:
        print_json([dict(token) for token in own_tokens])
        return
    rows = [
        [
            token.id,
            token.kind,
            token.label,
            *map(_optional_time, (token.created_at, token.last_used_at, token.expires_at)),
        ]
        for token in own_tokens
    ]
    print_listing("ID, KIND, LABEL, MADE, LAST USED, EXPIRES", rows, if_none="You have no tokens.")


tokens = group_listing(
    "List, add and revoke your API tokens.\n\nExample: hive reserve tokens add ci", _list_tokens
)


@tokens.command("add")
def add_token(
    label: Annotated[str, argument("LABEL", "A label that says what the token is for.")],
    until: Annotated[str | None, option("--until", "TIME", "When the token expires.")] = None,
    as_json: Json = False,
) -> None:
    """Create an API token that acts as you. It is shown only once.

    Example: hive reserve tokens add ci --until "in 90d"
    """
    token = account_client().add_token(label, expires_at=end_from(until, None))
    print_json(dict(token)) if as_json else print_line(token.secret)
    note(f"This is token {token.id}. Use it with `hive reserve login URL --token-stdin`.")


@tokens.command("remove")
def remove_token(
    number: Annotated[int, argument("ID", "The token's number.")], as_json: Json = False
) -> None:
    """Revoke an API token or a calendar feed.

    Example: hive reserve tokens remove 3
    """
    account_client().remove_token(number)
    print_json({"id": number}) if as_json else print_line(f"Revoked token {number}.")


def _list_invitations(as_json: bool) -> None:
    pending = account_client().invitations()
    if as_json:
        print_json([dict(invitation) for invitation in pending])
        return
    rows = [
        [invitation.id, invitation.name, _optional_time(invitation.expires_at)]
        for invitation in pending
    ]
    print_listing("ID, USER, EXPIRES", rows, if_none="No invitation is open.")


invitations = group_listing(
    "Invite people to the server.\n\nExample: hive reserve invitations add bob", _list_invitations
)


@invitations.command("add")
def invite(
    name: UserName,
    admin: Annotated[
        bool, option("--admin", None, "Make the user an admin, who may change the rules.")
    ] = False,
    email: Email = None,
    join: Join = None,
    no_default_groups: NoDefaultGroups = False,
    as_json: Json = False,
) -> None:
    """Print a link with which a user sets their password. It works once.

    By inviting someone, you vouch that the Unix name is theirs. If the user already has an account,
    the link resets the password.

    Example: hive reserve invitations add bob --group students
    """
    accounts = account_client()
    if (admin or email or join or no_default_groups) and f"user:{name}" in current_rules().versions:
        warn(f"{name} is a user already, and stays unchanged. Use `hive reserve users set`.")
    invitation = accounts.invite(
        name, admin=admin, email=email, groups=join or (), default_groups=not no_default_groups
    )
    print_json(dict(invitation)) if as_json else print_line(invitation.link)
    note(
        f"Give this link only to {name}, "
        "who can open it in a browser or with `hive reserve login 'LINK'`."
    )
    note(f"The link works once, {sentences.period(None, invitation.expires_at)}.")


@invitations.command("remove")
def withdraw(
    number: Annotated[int, argument("ID", "The invitation's number.")], as_json: Json = False
) -> None:
    """Withdraw an invitation. The user is not removed.

    Example: hive reserve invitations remove 3
    """
    account_client().withdraw(number)
    print_json({"id": number}) if as_json else print_line(f"Withdrew invitation {number}.")
