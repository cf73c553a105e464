"""Registers and deregisters an admin's cluster nodes with the team's server.

An ordinary member's clusters stay private. Nodes that are still booting, as after `up --no-wait`,
are left to a background process, which runs this module as a program.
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

BOOT_TIMEOUT = timedelta(minutes=15)
_RETRY_S = 3

log = logging.getLogger("hive")


def cluster_nodes(url: str, nodes: Iterable[Node]) -> list[Node]:
    """Return the nodes that belong to a cluster and that the server could reach."""
    return [node for node in nodes if node.cluster and in_reach_of(url, node)]


def register_nodes(url: str, nodes: Sequence[Node]) -> None:
    """Register new nodes with the server if the user is an admin. A failure is only logged."""
    try:
        booting = _try_register(url, {node.id for node in nodes})
    except HiveError as error:
        _warn_of_errors(url, dict.fromkeys(nodes, error.message))
        return
    if booting:
        _register_in_background(url, booting)


def deregister_nodes(url: str, nodes: Sequence[Node]) -> None:
    """Remove nodes from the server if the user is an admin. A failure is only logged."""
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


def _try_register(url: str, ids: Collection[str]) -> dict[Node, str]:
    """Register the nodes, and return the error of each new one that accepts no login yet."""
    with _as_admin(url) as admin:
        if not admin:
            return {}
        calendar, user = admin
        listed = {node.id for node in calendar.nodes.refresh(user)}
        deregistered = calendar.nodes.names(user).keys() - listed
        nodes = _own_nodes(node_id for node_id in ids if node_id not in deregistered)
        key_errors = install_server_key(calendar, user, nodes)
        ready = [node for node in nodes if node not in key_errors]
        unread = add_to_server(calendar, user, ready)
        still_up = {node.id for node in _own_nodes(ids)}
        if gone := [node for node in ready if node.id not in still_up]:
            retire(calendar, user, gone)  # They were taken down in the meantime.
        review_claims(calendar, user, nodes)
    if new := fold_names(n.name for n in ready if n.id not in listed and n not in unread):
        log.warning(
            "%s can now be booked on %s. The server's key was authorized on those nodes.", new, url
        )
    _warn_of_errors(
        url, unread | {node: key_errors[node] for node in key_errors if node.id in listed}
    )
    return {node: key_errors[node] for node in key_errors if node.id not in listed}


def _own_nodes(ids: Iterable[str]) -> list[Node]:
    """Return the user's own nodes with these ids, with config overrides such as a price applied."""
    wanted = set(ids)
    return [node for node in load_inventory() if node.id in wanted and not node.secondhand]


def _warn_of_errors(url: str, errors: Mapping[Node, str]) -> None:
    if names := fold_names(node.name for node in errors):
        remedy = f"An admin's `hive reserve register --on {names}` tries again."
        log.warning(
            "%s cannot be booked on %s yet. %s %s", names, url, min(errors.values()), remedy
        )


def _register_in_background(url: str, booting: Collection[Node]) -> None:
    # -P keeps the modules of the user's working folder from shadowing ours.
    command = [sys.executable, "-P", "-m", __name__, url, *(node.id for node in booting)]
    with (path := state_dir() / "registering.log").open("a") as output:
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "sh", *command],  # The shell detaches it and exits.
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            check=True,
        )
    log.warning(
        "%s will be put on %s once SSH answers, within %s. The result is logged in %s.",
        *(fold_names(node.name for node in booting), url, format_duration(BOOT_TIMEOUT), path),
    )


def _retry_registration(url: str, ids: Collection[str]) -> None:
    """Retry the registration until every node has booted, or the time is up."""
    deadline = time.monotonic() + BOOT_TIMEOUT.total_seconds()
    while nodes := [node for node in _own_nodes(ids) if node.state in ("pending", "running")]:
        try:
            booting = _try_register(url, {node.id for node in nodes})
        except HiveError as error:
            booting = dict.fromkeys(nodes, error.message)
        if not booting or time.monotonic() > deadline:
            _warn_of_errors(url, booting)
            return
        ids = {node.id for node in booting}
        time.sleep(_RETRY_S)


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    _retry_registration(sys.argv[1], sys.argv[2:])
