"""The cache of each cluster's spec and nodes, with one file for each cluster.

Every command reads the cache to build the inventory, so this module imports nothing heavy.
"""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Callable, Iterable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hive.core import (
    DamagedDataError,
    HiveError,
    InputError,
    Node,
    cache_dir,
    read_versioned_json,
    write_versioned_json,
)

if TYPE_CHECKING:
    from hive.cluster.spec import Spec

VERSION = 1

log = logging.getLogger("hive")


class CacheEntry(NamedTuple):
    """A cluster's spec and nodes, as its provider last reported them."""

    name: str
    provider: str
    spec: dict[str, Any]
    nodes: list[Node]


def read(name: str) -> CacheEntry | None:
    """Return a cluster's entry, or None if it is missing or damaged and must be written again."""
    try:
        return _read_file(_path(name))
    except DamagedDataError:
        return None


def read_all(*, warn: bool = True) -> list[CacheEntry]:
    """Return every readable entry, sorted by cluster name."""
    entries = []
    for path in sorted(_folder().glob("*.json")):
        try:
            entries.append(_read_file(path))
        except DamagedDataError as error:
            if warn:
                log.warning("%s Run `hive cluster ls` to rebuild it, or delete it.", error)
        except HiveError as error:
            log.warning("%s", error)
    return [entry for entry in entries if entry]


def write(spec: dict[str, Any], nodes: list[Node]) -> None:
    """Replace the entry of the cluster that `spec` names."""
    fields = {"spec": spec, "nodes": [_fields_of(node) for node in nodes]}
    write_versioned_json(_path(spec["name"]), VERSION, fields, indent=2, private=True)


def delete(name: str) -> None:
    """Delete a cluster's entry, if it has one."""
    _path(name).unlink(missing_ok=True)


def _folder() -> Path:
    return cache_dir() / "clusters"


def _path(name: str) -> Path:
    return _folder() / f"{name}.json"


def _read_file(path: Path) -> CacheEntry | None:
    return read_versioned_json(path, VERSION, _parse, package="hivectl-cluster")


def _fields_of(node: Node) -> dict[str, Any]:
    expires_at = node.expires_at and node.expires_at.isoformat()
    return dataclasses.asdict(node) | {"expires_at": expires_at}


def _parse(fields: dict[str, Any]) -> CacheEntry:
    spec = fields["spec"]
    entry = CacheEntry(
        spec["name"], spec["provider"], spec, [_parse_node(node) for node in fields["nodes"]]
    )
    if any(node.name != f"{entry.name}-{node.rank:d}" for node in entry.nodes):
        raise ValueError("a node is not named after its cluster and rank")
    return entry


def _parse_node(fields: dict[str, Any]) -> Node:
    names = {field.name for field in dataclasses.fields(Node)}
    values = {name: fields[name] for name in names if name in fields}
    values["expires_at"] = fields["expires_at"] and datetime.fromisoformat(fields["expires_at"])
    return Node(**values)


class ClusterCache:
    """Reads and writes the cache entry of one cluster.

    The entry may belong to another cluster of the same name, for example in another region. This
    cache then reads as empty and writes nothing.
    """

    def __init__(self, get_spec: Callable[[], Spec]) -> None:
        # A provider may replace its spec with a more complete one at any time.
        self._get_spec = get_spec

    @property
    def _spec(self) -> Spec:
        return self._get_spec()

    @property
    def entry(self) -> CacheEntry | None:
        """The cluster's entry, or None if it has none."""
        entry = read(self._spec.name)
        return entry if entry and matches_spec(entry, self._spec) else None

    @property
    def conflicting_entry(self) -> CacheEntry | None:
        """The entry of another cluster that has the same name, if there is one."""
        entry = read(self._spec.name)
        return entry if entry and not matches_spec(entry, self._spec) else None

    def check_name_is_free(self) -> None:
        """Raise InputError if another cluster already has this name."""
        if other := self.conflicting_entry:
            place = "".join(f", {other.spec[key]}" for key in self._spec.place if key in other.spec)
            raise InputError(
                f"There is already a cluster {other.name}, "
                f"from the provider '{other.provider}'{place}.",
                remedy=f"Choose another name, or run `hive cluster down {other.name}`.",
            )

    def save(self, nodes: Iterable[Node], /, **changes: object) -> None:
        """Save the nodes and the current spec, with `changes` applied to the spec."""
        self._write(self._spec.model_dump(mode="json") | changes, nodes)

    def save_nodes(self, nodes: Iterable[Node]) -> None:
        """Save the nodes, and leave the spec as the last `up` saved it."""
        entry = self.entry
        self._write(entry.spec if entry else self._spec.model_dump(mode="json"), nodes)

    def delete(self) -> None:
        """Delete the entry, unless it belongs to another cluster of the same name."""
        if not self.conflicting_entry:
            delete(self._spec.name)

    def _write(self, spec: dict[str, Any], nodes: Iterable[Node]) -> None:
        if not self.conflicting_entry:
            write(spec, sorted(nodes, key=lambda node: node.rank or 0))


def matches_spec(entry: CacheEntry, spec: Spec) -> bool:
    """Return whether the entry and the spec have the same name, provider and location."""

    def agrees(key: str) -> bool:
        in_spec, cached = getattr(spec, key), entry.spec.get(key)
        return None in (in_spec, cached) or bool(in_spec == cached)

    return (entry.name, entry.provider) == (spec.name, spec.provider) and all(
        map(agrees, spec.place)
    )


def with_cached_defaults(spec: Spec) -> Spec:
    """Return the spec with its omitted `remembered` keys filled in from the cache.

    A cluster is thus looked for where it was launched, even if the defaults have changed since.
    """
    entry = read(spec.name) if spec.remembered else None
    if not entry or not matches_spec(entry, spec):
        return spec
    left_out = (key for key in spec.remembered if getattr(spec, key) is None)
    return spec.model_copy(update={key: entry.spec.get(key) for key in left_out})
