"""What the providers last said, in one file for each cluster.

Every command reads this for the inventory, so it imports nothing heavy.
"""

import dataclasses
import logging
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from hive.cluster import stored
from hive.core import HiveError, Node, cache_dir

VERSION = 1

log = logging.getLogger("hive")


class Entry(NamedTuple):
    name: str
    provider: str
    spec: dict[str, Any]
    nodes: list[Node]


def read(name: str) -> Entry | None:
    """The entry of one cluster. A damaged one counts as missing, so that it is written anew."""
    try:
        return stored.read(_path(name), VERSION, _parse)
    except stored.DamagedFileError:
        return None


def read_all(*, warn: bool = True) -> list[Entry]:
    """Every entry that can be read, by name."""
    entries = []
    for path in sorted(_folder().glob("*.json")):
        try:
            entries.append(stored.read(path, VERSION, _parse))
        except stored.DamagedFileError as error:
            if warn:
                log.warning("%s Run `hive cluster ls` to write it anew, or delete it.", error)
        except HiveError as error:
            log.warning("%s", error)
    return [entry for entry in entries if entry]


def write(spec: dict[str, Any], nodes: list[Node]) -> None:
    fields = {"spec": spec, "nodes": [_fields_of(node) for node in nodes]}
    stored.write(_path(spec["name"]), VERSION, fields)


def forget(name: str) -> None:
    _path(name).unlink(missing_ok=True)


def _folder() -> Path:
    return cache_dir() / "clusters"


def _path(name: str) -> Path:
    return _folder() / f"{name}.json"


def _fields_of(node: Node) -> dict[str, Any]:
    expires_at = node.expires_at and node.expires_at.isoformat()
    return dataclasses.asdict(node) | {"expires_at": expires_at}


def _parse(fields: dict[str, Any]) -> Entry:
    spec = fields["spec"]
    entry = Entry(spec["name"], spec["provider"], spec, [_node(node) for node in fields["nodes"]])
    if any(node.name != f"{entry.name}-{node.rank:d}" for node in entry.nodes):
        raise ValueError("a node is not named after its cluster and rank")
    return entry


def _node(fields: dict[str, Any]) -> Node:
    names = {field.name for field in dataclasses.fields(Node)}
    known = {name: fields[name] for name in names if name in fields}
    known["expires_at"] = fields["expires_at"] and datetime.fromisoformat(fields["expires_at"])
    return Node(**known)
