"""Keeps a server in step with its admin's clusters. A member's are their own.

Nodes that are still booting, as after `up --no-wait`, are left to a process in the background,
which is this module run as a program.
"""

import logging
import subprocess
import sys
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import timedelta

from hive.core import HiveError, Node, fold_names, format_duration, load_inventory, state_dir
from hive.reserve.client.http.calendar import HttpCalendar, login_to, open_remote
from hive.reserve.client.node_registration import (
    add_to_server,
    in_reach_of,
    install_server_key,
    retire,
)
from hive.reserve.hooks.claims import review_claims
from hive.reserve.settings import reserve_settings

BOOT_TAKES = timedelta(minutes=15)
_RETRY_S = 3

log = logging.getLogger("hive")


def of_clusters(url: str, nodes: Iterable[Node]) -> list[Node]:
    """Those that the server may have from a `hive cluster up`."""
    return [node for node in nodes if node.cluster and in_reach_of(url, node)]


def register_nodes(url: str, nodes: Sequence[Node]) -> None:
    try:
        late = _offer(url, {node.id for node in nodes})
    except HiveError as error:
        _tell_of(url, dict.fromkeys(nodes, error.message))
        return
    if late:
        _leave_to_background(url, late)


def deregister_nodes(url: str, nodes: Sequence[Node]) -> None:
    try:
        with _as_admin(url) as admin:
            if admin:
                retire(*admin, nodes)
    except HiveError as error:
        names = fold_names(node.name for node in nodes)
        remedy = f"An admin can run `hive reserve register --remove --on {names}`."
        log.warning("%s may still list %s. %s %s", url, names, error.message, remedy)


@contextmanager
def _as_admin(url: str) -> Iterator[tuple[HttpCalendar, str] | None]:
    login = login_to(url)
    with closing(open_remote(login, reserve_settings())) as calendar:
        yield (calendar, login.user) if calendar.accounts.me().role == "admin" else None


def _offer(url: str, ids: Collection[str]) -> dict[Node, str]:
    """Gives the error of each new node that takes no login yet."""
    with _as_admin(url) as admin:
        if not admin:
            return {}
        calendar, user = admin
        listed = {node.id for node in calendar.nodes.refresh(user)}
        taken_off = calendar.nodes.names(user).keys() - listed
        nodes = _mine(one for one in ids if one not in taken_off)
        shut = install_server_key(calendar, user, nodes)
        ready = [node for node in nodes if node not in shut]
        unread = add_to_server(calendar, user, ready)
        still_up = {node.id for node in _mine(ids)}
        if gone := [node for node in ready if node.id not in still_up]:
            retire(calendar, user, gone)  # A `down` has overtaken this.
        review_claims(calendar, user, nodes)
    if new := fold_names(n.name for n in ready if n.id not in listed and n not in unread):
        log.warning("%s can now be booked on %s, whose key was let in there.", new, url)
    _tell_of(url, unread | {node: shut[node] for node in shut if node.id in listed})
    return {node: shut[node] for node in shut if node.id not in listed}


def _mine(ids: Iterable[str]) -> list[Node]:
    """With what the config overrides, such as a price."""
    wanted = set(ids)
    return [node for node in load_inventory() if node.id in wanted and not node.secondhand]


def _tell_of(url: str, errors: Mapping[Node, str]) -> None:
    if names := fold_names(node.name for node in errors):
        remedy = f"An admin's `hive reserve register --on {names}` tries again."
        log.warning(
            "%s cannot be booked on %s yet. %s %s", names, url, min(errors.values()), remedy
        )


def _leave_to_background(url: str, late: Collection[Node]) -> None:
    # -P keeps the modules of the user's working folder from shadowing ours.
    command = [sys.executable, "-P", "-m", __name__, url, *(node.id for node in late)]
    with (path := state_dir() / "registering.log").open("a") as output:
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "sh", *command],  # So that nobody has to wait for it.
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            check=True,
        )
    log.warning(
        "%s will be put on %s once SSH answers, within %s. %s tells how that went.",
        *(fold_names(node.name for node in late), url, format_duration(BOOT_TAKES), path),
    )


def _keep_offering(url: str, ids: Collection[str]) -> None:
    deadline = time.monotonic() + BOOT_TAKES.total_seconds()
    while nodes := [node for node in _mine(ids) if node.state in ("pending", "running")]:
        try:
            late = _offer(url, {node.id for node in nodes})
        except HiveError as error:
            late = dict.fromkeys(nodes, error.message)
        if not late or time.monotonic() > deadline:
            _tell_of(url, late)
            return
        ids = {node.id for node in late}
        time.sleep(_RETRY_S)


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    _keep_offering(sys.argv[1], sys.argv[2:])
