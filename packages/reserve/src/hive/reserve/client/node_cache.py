"""A server's nodes as this user reaches them. Every command may read this, so it stays light."""

import hashlib
import socket
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hive.core import Node, cache_dir
from hive.reserve.roster import read_roster, write_roster

FRESH_FOR_S = 300


def cached_nodes(url: str, own_login: str) -> list[Node]:
    """Which of them is this machine is not kept, since the nodes may share one home folder."""
    nodes = read_roster(_file(url), remedy="`hive reserve login` writes it anew.")
    return [replace(node, local=True) if _is_here(node, own_login) else node for node in nodes]


def keep_nodes(url: str, nodes: list[Node]) -> None:
    write_roster(_file(url), nodes)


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
