"""The commands that start the watcher, authorize its key and list its notices."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hive.core import HiveError, InputError, Node, fold_names, format_time, plural
from hive.core.cli import (
    Except,
    Json,
    On,
    Yes,
    confirm,
    new_app,
    note,
    print_json,
    print_line,
    print_table,
    progress,
)
from hive.reserve.api.documents import for_cli
from hive.reserve.cli.options import option
from hive.reserve.cli.session import note_if_unwatched, opened

if TYPE_CHECKING:
    from hive.reserve.domain.notices import Delivery, StoredNotice


app = new_app()


@app.command()
def serve(
    host: Annotated[
        str | None,
        option(
            "--host",
            "ADDRESS",
            "The address to listen on. The default is 127.0.0.1, and 0.0.0.0 means all.",
        ),
    ] = None,
    port: Annotated[
        int | None,
        option(
            "--port", "PORT", "The port to listen on. The default is 8000, and 0 picks a free one."
        ),
    ] = None,
    url: Annotated[
        str | None,
        option(
            "--url", "URL", "The address at which users reach the server, if it is behind a proxy."
        ),
    ] = None,
    tls_certificate: Annotated[
        Path | None,
        option(
            "--tls-certificate", "FILE", "Serve HTTPS with the certificate chain in this PEM file."
        ),
    ] = None,
    tls_key: Annotated[
        Path | None, option("--tls-key", "FILE", "The file with the certificate's private key.")
    ] = None,
    watch_only: Annotated[
        bool, option("--watch-only", None, "Watch and run jobs, but open no port.")
    ] = False,
    reset_password: Annotated[
        str | None,
        option(
            "--reset-password", "USER", "Print a link that sets this user's password, and exit."
        ),
    ] = None,
) -> None:
    """Serve the web app and the API, watch the GPUs and run jobs, until Ctrl-C or SIGTERM.

    A calendar has one watcher at a time. A second one stands by, and takes over if the first stops.

    Example: hive reserve serve --port 8000
    """
    from hive.reserve.cli import serve as serve_command

    tls = {"tls_certificate": tls_certificate, "tls_key": tls_key}
    options = {"host": host, "port": port, "url": url, **tls}
    given = {key: value for key, value in options.items() if value is not None}
    if reset_password is not None:
        serve_command.print_invitation(reset_password, given)
    elif not watch_only:
        serve_command.serve_until_stopped(given)
    elif given:
        flag = min(given).replace("_", "-")
        raise InputError(f"--watch-only opens no port, so --{flag} is of no use.")
    else:
        serve_command.watch_until_stopped()


@app.command()
def authorize(
    on: On = None,
    exclude: Except = None,
    remove: Annotated[
        bool, option("--remove", None, "Remove the watcher's key from the nodes.")
    ] = False,
    only_print: Annotated[
        bool, option("--print", None, "Print the line for authorized_keys, and change nothing.")
    ] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Let the watcher log in as you, to start your jobs and to warn you.

    It adds the watcher's key to your ~/.ssh/authorized_keys on each node, which needs no root.

    Example: hive reserve authorize --on @a100
    """
    if only_print and (remove or on or exclude):
        raise InputError(
            "--print changes no node, so it cannot be combined with --on, --except or --remove."
        )
    if only_print:
        print_key(as_json=as_json)
    else:
        _authorize(on, exclude, remove=remove, yes=yes, as_json=as_json)


@app.command()
def notices(
    everyone: Annotated[
        bool, option("--all -a", None, "List everyone's notices. Only admins may do so.")
    ] = False,
    limit: Annotated[
        int, typer.Option(metavar="COUNT", help="The most notices to list. The newest are shown.")
    ] = 50,
    test: Annotated[
        bool, option("--test", None, "Send a test notice through the mail server and the webhooks.")
    ] = False,
    as_json: Json = False,
) -> None:
    """List your warnings and reminders, and whether they were delivered.

    Example: hive reserve notices --all
    """
    if test:
        send_test_notice(as_json=as_json)
    else:
        show_notices(everyone=everyone, limit=limit, as_json=as_json)


def _nodes_needing_key(nodes: list[Node]) -> list[Node]:
    """Return the nodes that need the watcher's key.

    A node does not need it if it is reached without SSH, or if the watcher can already run programs
    as the user in another way.
    """
    calendar, user = opened()
    with progress("Asking the watcher"):
        permits = calendar.watcher.permits(user, [node.id for node in nodes])
    able = {permit.node_id for permit in permits if permit.run and permit.how != "key"}
    # A server logs in by SSH even to the node on which this command runs.
    return [node for node in nodes if (node.secondhand or not node.local) and node.id not in able]


def print_key(*, as_json: bool) -> None:
    """Print the watcher's public key as a line for authorized_keys."""
    from hive.reserve.watcher import keys

    calendar, user = opened()
    key = calendar.watcher.public_key(user)
    if as_json:
        print_json({"line": keys.authorized_line(key), "fingerprint": keys.fingerprint(key)})
    else:
        print_line(keys.authorized_line(key))


def _authorize(
    on: list[str] | None, exclude: list[str] | None, *, remove: bool, yes: bool, as_json: bool
) -> None:
    from hive.core import block
    from hive.reserve.watcher import keys

    calendar, user = opened()
    key = calendar.watcher.public_key(user)
    nodes = _watched_nodes(on, exclude)
    if not remove and not (nodes := _nodes_needing_key(nodes)):
        note("The key is of no use on these nodes. `hive doctor` shows what the watcher may do.")
    elif not remove:
        note(
            f"Whoever has the key {keys.fingerprint(key)}, or can write to the calendar's "
            f"database, can then run anything as {user}."
        )
        _note_addresses(nodes)
        confirm(f"Authorize it on {fold_names(node.name for node in nodes)}?", yes=yes)
    with progress(f"Logging in to {plural(len(nodes), 'node')}"):
        errors = block(
            keys.run_on_each(
                nodes, user, keys.remove_script(key) if remove else keys.install_script(key)
            )
        )
    done = [node for node in nodes if not errors[node]]
    if not remove:
        with progress("Waiting for the watcher to test the key"):
            permits = calendar.watcher.permits(user, [node.id for node in done], anew=True)
        problems = {permit.node_id: permit.problem for permit in permits}
        errors |= {node: problems.get(node.id) for node in done}
    success = f"The watcher's key is {'gone from' if remove else 'authorized on'}"
    by_hand = "Where hive cannot log in as you, add the line from `--print` yourself."
    report_node_results(errors, success, as_json=as_json, remedy=by_hand)


def _watched_nodes(on: list[str] | None, exclude: list[str] | None) -> list[Node]:
    """Return the selected nodes that the watcher watches.

    A server's key must not be installed on the user's laptop, or on any node that it does not list.
    """
    from hive.core import select
    from hive.reserve.wiring import listed_by, refresh_inventory, server_in_use

    refresh_inventory()
    nodes = list(dict.fromkeys(target.node for target in select(on or "all", exclude=exclude)))
    if not (url := server_in_use()):
        return nodes
    if not (watched := listed_by(url, nodes)):
        raise InputError(f"{url} does not have {fold_names(node.name for node in nodes)}.")
    return watched


def _note_addresses(nodes: list[Node]) -> None:
    """Show the address behind each node name that came from the server.

    A server could give a harmless name to any machine that the user can log in to.
    """
    routes = {node.name: _route_to(node) for node in nodes if node.secondhand}
    if places := [f"{name} is {route}" for name, route in routes.items() if route != name]:
        note(f"The server says that {', '.join(places)}.")


def _route_to(node: Node) -> str:
    port = f" on port {node.port}" if node.port else ""
    return (node.address or node.name) + port + (f" via {node.jump}" if node.jump else "")


def report_node_results(
    errors: dict[Node, str | None], success: str, *, as_json: bool, remedy: str | None = None
) -> None:
    """Print which nodes succeeded and which failed, and exit with 1 if any failed."""
    if as_json:
        print_json([{"node": node.name, "error": error} for node, error in errors.items()])
    else:
        if done := fold_names(node.name for node, error in errors.items() if not error):
            print_line(f"{success} {done}.")
        for error in dict.fromkeys(filter(None, errors.values())):
            note(f"Error: {error}")
        if remedy and any(errors.values()):
            note(remedy)
    if any(errors.values()):
        raise typer.Exit(1)


TEST_TIMEOUT_S = 70


def show_notices(*, everyone: bool, limit: int, as_json: bool) -> None:
    """Print the newest notices with the state of their deliveries."""
    calendar, user = opened()
    _print_notices(calendar.notices.list(user, everyone=everyone, limit=limit), as_json)
    note_if_unwatched()


def send_test_notice(*, as_json: bool) -> None:
    """Send a test notice, wait for its deliveries, and exit with 1 unless all were sent."""
    calendar, user = opened()
    calendar.notices.send_test(user)
    deadline = time.monotonic() + TEST_TIMEOUT_S
    with progress("Sending"):
        while True:
            sent = [
                stored for stored in calendar.notices.list(user) if stored.notice.kind == "test"
            ][-1]
            tried = sent.routed and all(
                delivery.state != "waiting" or delivery.error for delivery in sent.deliveries
            )
            if tried or time.monotonic() > deadline:
                break
            time.sleep(0.1)
    if sent.routed and not sent.deliveries:
        raise HiveError(
            "The watcher has nowhere to send the test notice.",
            remedy="Set `[reserve.mail]` and your address, or a webhook, and restart the watcher.",
        )
    _print_notices([sent], as_json)
    if not tried or any(delivery.state != "sent" for delivery in sent.deliveries):
        raise typer.Exit(1)


def _print_notices(stored_notices: Sequence[StoredNotice], as_json: bool) -> None:
    if as_json:
        from hive.reserve.api.documents.reports import notice_document

        print_json(for_cli([notice_document(stored) for stored in stored_notices]))
    elif not stored_notices:
        note("There are no notices.")
    else:
        rows = (
            (
                format_time(stored.at),
                stored.notice.user,
                stored.notice.title,
                "; ".join(map(_describe_delivery, stored.deliveries)) or None,
                stored.notice.text or None,
            )
            for stored in stored_notices
        )
        print_table(("TIME", "USER", "NOTICE", "DELIVERY", "TEXT"), rows)


def _describe_delivery(delivery: Delivery) -> str:
    return f"{delivery.channel} {delivery.address}: {delivery.state}" + (
        f" ({delivery.error})" if delivery.error else ""
    )
