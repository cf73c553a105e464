"""What the providers last said, in one file for each cluster.

Every command reads this for the inventory, so it imports nothing heavy.
"""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Callable, Iterable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hive.cluster import stored
from hive.core import HiveError, InputError, Node, cache_dir

if TYPE_CHECKING:
    from hive.cluster.spec import Spec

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


class Memory:
    """Where a namesake from elsewhere holds the place, it reads as empty and writes nothing."""

    def __init__(self, get_spec: Callable[[], Spec]) -> None:
        # A provider may replace its spec with a more complete one at any time.
        self._get_spec = get_spec

    @property
    def _spec(self) -> Spec:
        return self._get_spec()

    @property
    def entry(self) -> Entry | None:
        entry = read(self._spec.name)
        return entry if entry and is_about(entry, self._spec) else None

    @property
    def namesake(self) -> Entry | None:
        entry = read(self._spec.name)
        return entry if entry and not is_about(entry, self._spec) else None

    def refuse_namesake(self) -> None:
        if other := self.namesake:
            place = "".join(f", {other.spec[key]}" for key in self._spec.place if key in other.spec)
            raise InputError(
                f"There is already a cluster {other.name}, "
                f"from the provider '{other.provider}'{place}.",
                remedy=f"Choose another name, or run `hive cluster down {other.name}`.",
            )

    def keep(self, nodes: Iterable[Node], /, **changes: object) -> None:
        """Write down the spec too."""
        self._write(self._spec.model_dump(mode="json") | changes, nodes)

    def keep_nodes(self, nodes: Iterable[Node]) -> None:
        """The spec stays as the last `up` had it."""
        entry = self.entry
        self._write(entry.spec if entry else self._spec.model_dump(mode="json"), nodes)

    def forget(self) -> None:
        if not self.namesake:
            forget(self._spec.name)

    def _write(self, spec: dict[str, Any], nodes: Iterable[Node]) -> None:
        if not self.namesake:
            write(spec, sorted(nodes, key=lambda node: node.rank or 0))


def is_about(entry: Entry, spec: Spec) -> bool:
    def agree(key: str) -> bool:
        ours, theirs = getattr(spec, key), entry.spec.get(key)
        return None in (ours, theirs) or bool(ours == theirs)

    return (entry.name, entry.provider) == (spec.name, spec.provider) and all(
        map(agree, spec.place)
    )


def as_remembered(spec: Spec) -> Spec:
    """A cluster is looked for where it was launched, even if the defaults have changed since."""
    entry = read(spec.name) if spec.remembered else None
    if not entry or not is_about(entry, spec):
        return spec
    left_out = (key for key in spec.remembered if getattr(spec, key) is None)
    return spec.model_copy(update={key: entry.spec.get(key) for key in left_out})
