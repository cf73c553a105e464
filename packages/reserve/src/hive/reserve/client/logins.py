"""The servers that this user has logged in to, and a cache of their nodes.

Every command may read these files, so this imports nothing heavy.
"""

import hashlib
import json
import socket
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from hive.core import Node, atomic_write, cache_dir, read_versioned_json, state_dir
from hive.reserve.store.node_lists import read_node_list, write_node_list

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Login:
    """A user's saved credentials for one server."""

    url: str
    user: str
    token: str = field(repr=False)
    ca: str | None = field(default=None, repr=False)
    """PEM certificates to trust in addition to the system's."""
    own_token: bool = True
    """Whether the token was created for this login alone, and so is revoked on logout."""


def logins_file() -> Path:
    """Return the path of the file that stores the logins."""
    return state_dir() / "logins.json"


def logins() -> dict[str, Login]:
    """Return the saved logins by URL, with the latest last."""
    return (
        read_versioned_json(
            logins_file(),
            FORMAT_VERSION,
            lambda stored: {login["url"]: Login(**login) for login in stored["logins"]},
            remedy="Delete it, and run `hive reserve login` again.",
        )
        or {}
    )


def remember(login: Login) -> None:
    """Save a login as the latest one, replacing any other for its server."""
    _write([*_all_but(login.url), login])


def forget(url: str) -> None:
    """Delete the saved login for a server."""
    _write(_all_but(url))


def _all_but(url: str) -> list[Login]:
    return [login for login in logins().values() if login.url != url]


def _write(saved: list[Login]) -> None:
    with atomic_write(logins_file(), private=True) as draft:
        draft.chmod(0o600)
        stored = {"version": FORMAT_VERSION, "logins": [asdict(login) for login in saved]}
        draft.write_text(json.dumps(stored, indent=2) + "\n")


FRESH_FOR_S = 300


def cached_nodes(url: str, own_login: str) -> list[Node]:
    """Return a server's cached nodes, with the one that is this machine marked as local.

    The cache does not store that mark, since several nodes may share one home folder.
    """
    nodes = read_node_list(_cache_file(url), remedy="`hive reserve login` writes it again.")
    return [
        replace(node, local=True) if _is_this_machine(node, own_login) else node for node in nodes
    ]


def keep_nodes(url: str, nodes: list[Node]) -> None:
    """Write a server's nodes to the cache."""
    write_node_list(_cache_file(url), nodes)


def forget_nodes(url: str) -> None:
    """Delete the cache of a server's nodes."""
    _cache_file(url).unlink(missing_ok=True)


def is_fresh(url: str) -> bool:
    """Return whether a server's nodes were cached in the last `FRESH_FOR_S` seconds."""
    with suppress(OSError):
        return abs(time.time() - _cache_file(url).stat().st_mtime) < FRESH_FOR_S
    return False


def _cache_file(url: str) -> Path:
    return cache_dir() / "servers" / f"{hashlib.sha256(url.encode()).hexdigest()[:16]}.json"


def _is_this_machine(node: Node, own_login: str) -> bool:
    host = socket.gethostname()
    return (
        node.name in (host, host.partition(".")[0])
        and (node.address or node.name).partition(".")[0] == host.partition(".")[0]
        and (node.port, node.jump, node.user) == (None, None, own_login)
    )
