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
    url: str
    user: str
    token: str = field(repr=False)
    ca: str | None = field(default=None, repr=False)
    """Certificates to trust beside the system's, as PEM."""
    own_token: bool = True
    """Whether the token was made for this login alone, and so ends with it."""


def logins_file() -> Path:
    return state_dir() / "logins.json"


def logins() -> dict[str, Login]:
    """By URL, with the latest last."""
    return (
        read_versioned_json(
            logins_file(),
            FORMAT_VERSION,
            lambda stored: {one["url"]: Login(**one) for one in stored["logins"]},
            remedy="Delete it, and run `hive reserve login` again.",
        )
        or {}
    )


def remember(login: Login) -> None:
    _write([*_all_but(login.url), login])


def forget(url: str) -> None:
    _write(_all_but(url))


def _all_but(url: str) -> list[Login]:
    return [one for one in logins().values() if one.url != url]


def _write(kept: list[Login]) -> None:
    with atomic_write(logins_file(), private=True) as draft:
        draft.chmod(0o600)
        stored = {"version": FORMAT_VERSION, "logins": [asdict(one) for one in kept]}
        draft.write_text(json.dumps(stored, indent=2) + "\n")


FRESH_FOR_S = 300


def cached_nodes(url: str, own_login: str) -> list[Node]:
    """Which of them is this machine is not kept, since the nodes may share one home folder."""
    nodes = read_node_list(_file(url), remedy="`hive reserve login` writes it anew.")
    return [replace(node, local=True) if _is_here(node, own_login) else node for node in nodes]


def keep_nodes(url: str, nodes: list[Node]) -> None:
    write_node_list(_file(url), nodes)


def forget_nodes(url: str) -> None:
    _file(url).unlink(missing_ok=True)


def is_fresh(url: str) -> bool:
    with suppress(OSError):
        return abs(time.time() - _file(url).stat().st_mtime) < FRESH_FOR_S
    return False


def _file(url: str) -> Path:
    return cache_dir() / "servers" / f"{hashlib.sha256(url.encode()).hexdigest()[:16]}.json"


def _is_here(node: Node, own_login: str) -> bool:
    host = socket.gethostname()
    return (
        node.name in (host, host.partition(".")[0])
        and (node.address or node.name).partition(".")[0] == host.partition(".")[0]
        and (node.port, node.jump, node.user) == (None, None, own_login)
    )
