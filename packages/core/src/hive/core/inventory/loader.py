"""One inventory from the config, the plugins and this machine."""

import re
import socket
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from hive.core import plugins
from hive.core.config.layers import Config, Layer, load_config
from hive.core.config.sections import NodeSettings
from hive.core.config.validation import validate_at
from hive.core.domain.nodes import Node
from hive.core.domain.ranges import MAX_NAMES, expand_names
from hive.core.errors import InputError

LOCAL = "local"

_NAME = re.compile(r"\w[\w.-]{0,252}", re.ASCII)
_REACHED_BY_SSH = {"address", "port", "user", "jump"}


class Inventory:
    """Every known node, in the order in which they are listed and ranked."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._by_name = {node.name: node for node in nodes}
        self._by_id = {node.id: node for node in self}

    def __iter__(self) -> Iterator[Node]:
        return iter(self._by_name.values())

    def __len__(self) -> int:
        return len(self._by_name)

    def get(self, name: str) -> Node | None:
        """The node with this name. `local` is this machine, if it is in the inventory."""
        if name == LOCAL:
            return next((node for node in self if node.local), None)
        return self._by_name.get(name)

    def by_id(self, node_id: str) -> Node | None:
        return self._by_id.get(node_id)

    @property
    def groups(self) -> dict[str, list[Node]]:
        """The nodes of each label and each cluster."""
        groups: dict[str, list[Node]] = {}
        for node in self:
            for group in dict.fromkeys(filter(None, (*node.labels, node.cluster))):
                groups.setdefault(group, []).append(node)
        return groups


def load_inventory() -> Inventory:
    return build_inventory(load_config())


def build_inventory(config: Config) -> Inventory:
    offered = _plugin_nodes()
    entries = configured_nodes(config)
    own = [_config_node(name, fields) for name, fields in entries.items() if name not in offered]
    if not own and host_name() not in offered:
        own = [this_machine()]
    overridden = [replace(node, **entries.get(name, {})) for name, node in offered.items()]
    return Inventory([*own, *overridden])


def host_name() -> str:
    name = socket.gethostname().partition(".")[0]
    return name if _NAME.fullmatch(name) else "localhost"


def this_machine() -> Node:
    return Node(name=host_name(), source=LOCAL, local=True)


def node_names(pattern: str) -> list[str]:
    """The names that a key under `[nodes]` stands for."""
    names = expand_names(pattern)
    if wrong := [name for name in names or [pattern] if name == "all" or not _NAME.fullmatch(name)]:
        raise InputError(
            f"'{wrong[0]}' cannot be a node's name.",
            remedy="Use letters, digits, '.', '_' and '-', and any name but 'all'.",
        )
    return names


def canonical(name: str) -> str:
    return host_name() if name == LOCAL else name


def configured_nodes(config: Config) -> dict[str, dict[str, Any]]:
    """The fields that the config sets for each node. A later layer wins, field by field."""
    merged: dict[str, dict[str, Any]] = {}
    for layer in config.layers:
        for name, fields in _layer_nodes(layer):
            merged[name] = merged.get(name, {}) | fields
            if len(merged) > MAX_NAMES:
                raise InputError(f"{layer.source}: more nodes than the limit of {MAX_NAMES:,}.")
    return merged


def _layer_nodes(layer: Layer) -> Iterator[tuple[str, dict[str, Any]]]:
    tables = layer.values.get("nodes", {})
    if not isinstance(tables, dict):
        raise InputError(
            f"{layer.source}: 'nodes' should hold a table for each node or range.",
            remedy='Write [nodes.big] or [nodes."gpu[01-08]"].',
        )
    patterns: dict[str, str] = {}
    for pattern, table in tables.items():
        fields = _fields(pattern, table, layer.source)
        try:
            names = node_names(pattern)
        except InputError as error:
            raise InputError(f"{layer.source}: {error.message}", remedy=error.remedy) from None
        for name in map(canonical, names):
            if patterns.setdefault(name, pattern) != pattern:
                raise InputError(
                    f"{layer.source}: {name} is in both '{patterns[name]}' and '{pattern}'.",
                    remedy="Name each node once.",
                )
            yield name, fields


def _fields(pattern: str, table: object, source: str) -> dict[str, Any]:
    for key, value in table.items() if isinstance(table, dict) else ():
        if isinstance(value, dict) and key not in NodeSettings.model_fields:
            raise InputError(
                f"{source}: unknown key 'nodes.{pattern}.{key}'.",
                remedy=f'A name with dots needs quotes: [nodes."{pattern}.{key}"].',
            )
    settings = validate_at(NodeSettings, table, ("nodes", pattern), lambda _: source)
    return settings.model_dump(exclude_unset=True)


def _config_node(name: str, fields: dict[str, Any]) -> Node:
    local = name in (host_name(), socket.gethostname()) and not _REACHED_BY_SSH & fields.keys()
    return Node(name=name, source="config", local=local, **fields)


def _plugin_nodes() -> dict[str, Node]:
    nodes: dict[str, Node] = {}
    offered = plugins.installed().collect("hive_nodes", Node)
    for plugin, node in sorted(offered, key=lambda offer: offer[1].secondhand):
        if other := nodes.get(node.name):
            if node.secondhand:
                continue
            raise InputError(
                f"Two nodes are named {node.name}: one from {other.source} and one from {plugin}.",
                remedy="Rename or remove one of them.",
            )
        nodes[node.name] = replace(node, source=plugin)
    return nodes
