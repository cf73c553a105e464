"""`hive reserve authorize`."""

import typer

from hive.core import InputError, Node, block, fold_names, plural, select
from hive.core.cli import confirm, note, print_json, print_line, progress
from hive.reserve.cli.session import opened
from hive.reserve.offered import listed_by
from hive.reserve.watcher import keys
from hive.reserve.wiring import refresh_inventory, server_in_use


def _in_need(nodes: list[Node]) -> list[Node]:
    """Not those that are reached without SSH, nor those where the watcher has another way."""
    calendar, user = opened()
    with progress("Asking the watcher"):
        permits = calendar.watching.permits(user, [node.id for node in nodes])
    able = {permit.node_id for permit in permits if permit.run and permit.how != "key"}
    # A server logs in by SSH even to the node that I am sitting on.
    return [node for node in nodes if (node.secondhand or not node.local) and node.id not in able]


def print_key(*, as_json: bool) -> None:
    calendar, user = opened()
    key = calendar.watching.public_key(user)
    if as_json:
        print_json({"line": keys.authorized_line(key), "fingerprint": keys.fingerprint(key)})
    else:
        print_line(keys.authorized_line(key))


def authorize(
    on: list[str] | None, exclude: list[str] | None, *, remove: bool, yes: bool, as_json: bool
) -> None:
    calendar, user = opened()
    key = calendar.watching.public_key(user)
    nodes = _watched(on, exclude)
    if not remove and not (nodes := _in_need(nodes)):
        note("The key is of no use on these nodes. `hive doctor` shows what the watcher may do.")
    elif not remove:
        note(
            f"Whoever has the key {keys.fingerprint(key)}, or can write to the calendar's "
            f"database, can then run anything as {user}."
        )
        _say_where(nodes)
        confirm(f"Authorize it on {fold_names(node.name for node in nodes)}?", yes=yes)
    with progress(f"Logging in to {plural(len(nodes), 'node')}"):
        errors = block(
            keys.run_on_each(nodes, user, keys.removing(key) if remove else keys.installing(key))
        )
    done = [node for node in nodes if not errors[node]]
    if not remove:
        with progress("Letting the watcher try it"):
            permits = calendar.watching.permits(user, [node.id for node in done], anew=True)
        problems = {permit.node_id: permit.problem for permit in permits}
        errors |= {node: problems.get(node.id) for node in done}
    success = f"The watcher's key is {'gone from' if remove else 'authorized on'}"
    by_hand = "Where hive cannot log in as you, add the line from `--print` yourself."
    report_each(errors, success, as_json=as_json, remedy=by_hand)


def _watched(on: list[str] | None, exclude: list[str] | None) -> list[Node]:
    """A server's key has no business on my laptop, or on any other node that is only mine."""
    refresh_inventory()
    nodes = list(dict.fromkeys(target.node for target in select(on or "all", exclude=exclude)))
    if not (url := server_in_use()):
        return nodes
    if not (watched := listed_by(url, nodes)):
        raise InputError(f"{url} does not have {fold_names(node.name for node in nodes)}.")
    return watched


def _say_where(nodes: list[Node]) -> None:
    """A server could give any machine that I can log in to an innocent name."""
    told = {node.name: _way_to(node) for node in nodes if node.secondhand}
    if places := [f"{name} is {way}" for name, way in told.items() if way != name]:
        note(f"The server says that {', '.join(places)}.")


def _way_to(node: Node) -> str:
    port = f" on port {node.port}" if node.port else ""
    return (node.address or node.name) + port + (f" via {node.jump}" if node.jump else "")


def report_each(
    errors: dict[Node, str | None], success: str, *, as_json: bool, remedy: str | None = None
) -> None:
    """Exits with 1 if any node has an error."""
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
