"""`hive reserve authorize`."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

import typer

from hive.core import Connections, HiveError, Node, block, fold_names, select
from hive.core.cli import confirm, note, print_json, print_line, progress, warn
from hive.reserve.cli.session import opened
from hive.reserve.monitor import keys
from hive.reserve.monitor.access import TIMEOUT
from hive.reserve.service.wording import plural


def _in_need(nodes: list[Node]) -> list[Node]:
    """Not those that are reached without SSH, nor those where the watcher has another way."""
    calendar, user = opened()
    with progress("Asking the watcher"):
        permits = calendar.watching.permits(user, [node.id for node in nodes])
    able = {permit.node_id for permit in permits if permit.run and permit.how != "key"}
    return [node for node in nodes if not node.local and node.id not in able]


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
    nodes = list(dict.fromkeys(target.node for target in select(on or "all", exclude=exclude)))
    if not remove and not (nodes := _in_need(nodes)):
        note("The key is of no use on these nodes. `hive doctor` shows what the watcher may do.")
    elif not remove:
        note(
            f"Whoever has the key {keys.fingerprint(key)}, or can write to the calendar's "
            f"database, can then run anything as {user}."
        )
        confirm(f"Authorize it on {fold_names(node.name for node in nodes)}?", yes=yes)
    with progress(f"Logging in to {plural(len(nodes), 'node')}"):
        errors = block(
            _on_each(nodes, user, keys.removing(key) if remove else keys.installing(key))
        )
    done = [node for node in nodes if not errors[node]]
    if not remove:
        with progress("Letting the watcher try it"):
            permits = calendar.watching.permits(user, [node.id for node in done], anew=True)
        problems = {permit.node_id: permit.problem for permit in permits}
        errors |= {node: problems.get(node.id) for node in done}
    if as_json:
        print_json([{"node": node.name, "error": error} for node, error in errors.items()])
    else:
        _show(errors, f"The watcher's key is {'gone from' if remove else 'authorized on'}")
    if any(errors.values()):
        raise typer.Exit(1)


async def _on_each(nodes: Sequence[Node], user: str, script: str) -> dict[Node, str | None]:
    """The error of each. They log in together and write in turn, as they may share a home."""
    turn = asyncio.Lock()

    async def on(node: Node) -> str | None:
        try:
            connection = await connections.to(node, login=user)
            async with turn:
                await connection.run(script, timeout=TIMEOUT, check=True)
        except HiveError as error:
            return error.one_line
        return None

    async with Connections() as connections:
        return dict(zip(nodes, await asyncio.gather(*map(on, nodes)), strict=True))


def _show(errors: dict[Node, str | None], success: str) -> None:
    alike = defaultdict(list)
    for node, error in errors.items():
        alike[error].append(node.name)
    if done := alike.pop(None, None):
        print_line(f"{success} {fold_names(done)}.")
    for error in alike:
        warn(str(error))
    if alike:
        note("Where hive cannot log in as you, add the line from `--print` yourself.")
