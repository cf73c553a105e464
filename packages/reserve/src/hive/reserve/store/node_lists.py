"""Nodes that another machine has described, and the JSON files that store them.

Any command may read such a file for the inventory, so this module imports nothing heavy.
"""

import json
import math
import re
from collections.abc import Iterable
from dataclasses import asdict, fields, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from hive.core import (
    InputError,
    Node,
    atomic_write,
    read_versioned_json,
    state_dir,
)

FORMAT_VERSION = 1

# These values reach ProxyCommand lines and the arguments of `ssh`, so none may hold shell syntax or
# begin with a dash.
_NAME = r"\w[\w.-]{0,252}"
_IPV6 = r"[0-9a-fA-F]{0,4}:[0-9a-fA-F]{0,4}:[0-9a-fA-F:.]{0,40}"
_USER = r"\w[\w.@-]{0,99}"
_HOP = rf"(?:ssh://)?(?:{_USER}@)?(?:{_NAME}|\[{_IPV6}\])(?::[0-9]{{1,5}})?"
_PATTERNS = {
    "name": rf"(?!(?:all|local)\Z){_NAME}",
    "id": r"\w[\w.:/@-]{0,252}",
    "address": f"{_NAME}|{_IPV6}",
    "peer_address": f"{_NAME}|{_IPV6}",
    "user": _USER,
    "jump": rf"{_HOP}(?:,{_HOP}){{0,7}}",
    "host_key": r"[\w@.-]{1,80} [A-Za-z0-9+/]{1,4096}={0,2}(?: [\w@.-]{1,300})?",
    "cluster": _NAME,
    "state": _NAME,
}
_LABEL = re.compile(_NAME)
_MOST_LABELS = 100


def validate_node(node: Node) -> Node:
    """Return the node without the fields that only have a meaning on the other machine.

    It raises `InputError` if a field has an unsafe or impossible value.
    """
    invalid = [
        field
        for field, pattern in _PATTERNS.items()
        if (text := getattr(node, field)) is not None and not re.fullmatch(pattern, text, re.ASCII)
    ]
    checks = {
        "labels": len(node.labels) <= _MOST_LABELS and all(map(_LABEL.fullmatch, node.labels)),
        "port": node.port is None or 0 < node.port < 2**16,
        "hourly_price": 0 <= (node.hourly_price or 0) < math.inf,
        "expires_at": not node.expires_at or node.expires_at.tzinfo,
    }
    if invalid := invalid or [field for field, passed in checks.items() if not passed]:
        value = str(getattr(node, invalid[0]))
        raise InputError(
            f"The node {node.name[:80]!a} cannot have the {invalid[0]} {value[:80]!a}."
        )
    return replace(node, key=None, source="", local=False, secondhand=False)


def check_login(name: str) -> None:
    """Raise `InputError` unless the account name is safe to pass to `ssh`."""
    if not re.fullmatch(_USER, name, re.ASCII):
        raise InputError(
            f"hive cannot log in to nodes with the account name {name[:80]!a}.",
            remedy="The name may only have ASCII letters, digits, '.', '_', '-' and '@'.",
        )


def registered_file() -> Path:
    """Return the path of a server's local copy of the nodes that admins have registered."""
    return state_dir() / "registered_nodes.json"


def registered_nodes() -> list[Node]:
    """Return the nodes that admins have registered, from the server's local copy."""
    return read_node_list(registered_file(), remedy="`hive reserve serve` writes the file again.")


def read_node_list(path: Path, *, remedy: str) -> list[Node]:
    """Return the nodes in a file, or none if it does not exist. `remedy` is for a damaged one."""
    return (
        read_versioned_json(
            path, FORMAT_VERSION, lambda stored: list(map(_node, stored["nodes"])), remedy=remedy
        )
        or []
    )


def write_node_list(path: Path, nodes: Iterable[Node]) -> None:
    """Replace the file atomically with a list of these nodes."""
    stored = {"version": FORMAT_VERSION, "nodes": [asdict(node) for node in nodes]}
    with atomic_write(path, durable=False) as draft:
        draft.write_text(json.dumps(stored, default=datetime.isoformat))


def _node(stored: dict[str, Any]) -> Node:
    known = {field.name: stored[field.name] for field in fields(Node) if field.name in stored}
    expiry = known.get("expires_at")
    return replace(Node(**known), expires_at=datetime.fromisoformat(expiry) if expiry else None)
