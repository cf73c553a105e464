"""`hive reserve register`."""

from hive.core import InputError, Node, fold_names, select
from hive.core.cli import confirm, confirm_claims, note, progress
from hive.reserve.cli.authorizing import report_each
from hive.reserve.cli.session import my_server
from hive.reserve.client.node_registration import in_reach_of, register, retire
from hive.reserve.domain.errors import ForbiddenError
from hive.reserve.offered import listed_by
from hive.reserve.watcher import keys
from hive.reserve.wiring import refresh_inventory


def change_register(
    on: list[str], exclude: list[str] | None, *, remove: bool, yes: bool, as_json: bool
) -> None:
    calendar, user = my_server()
    if calendar.accounts.me().role != "admin":
        raise ForbiddenError("Only an admin may change the server's nodes.")
    refresh_inventory()
    url = calendar.name().location
    nodes = list(dict.fromkeys(target.node for target in select(on, exclude=exclude)))
    names = fold_names(node.name for node in nodes)
    if remove:
        if not (nodes := listed_by(url, nodes)):
            raise InputError(f"{url} does not have {names}.")
        confirm_claims(nodes, f"Remove {names} all the same?", yes=yes)
        retire(calendar, user, nodes)
        errors: dict[Node, str | None] = dict.fromkeys(nodes)
    else:
        if theirs := fold_names(node.name for node in nodes if node.secondhand):
            raise InputError(f"You have {theirs} from the server.", remedy="Name your own nodes.")
        if hidden := fold_names(node.name for node in nodes if not in_reach_of(url, node)):
            raise InputError(f"The server could not reach {hidden}: it is on this machine.")
        key = keys.fingerprint(calendar.watching.public_key(user))
        note(f"Whoever has the server's key, {key}, can then run anything under your login there.")
        confirm(f"Put {names} on {url}?", yes=yes)
        with progress("Letting the server in"):
            errors = register(calendar, user, nodes)
    report_each(errors, f"{url} {'no longer' if remove else 'now'} has", as_json=as_json)
