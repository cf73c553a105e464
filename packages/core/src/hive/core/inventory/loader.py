"""Builds the inventory from the config, the plugins and this machine."""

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
    """All known nodes. Iterating gives them in the order in which they are listed and ranked.

    Args:
        nodes: The nodes, in order.
    """

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._by_name = {node.name: node for node in nodes}
        self._by_id = {node.id: node for node in self}

    def __iter__(self) -> Iterator[Node]:
        return iter(self._by_name.values())

    def __len__(self) -> int:
        return len(self._by_name)

    def get(self, name: str) -> Node | None:
        """Look up a node by its name.

        Args:
            name: The node's name, or `local` for this machine.

        Returns:
            The node, or None if it is not in the inventory.
        """
        if name == LOCAL:
            return next((node for node in self if node.local), None)
        return self._by_name.get(name)

    def by_id(self, node_id: str) -> Node | None:
        """Look up a node by the id under which its history is stored.

        Args:
            node_id: The node's `id`.

        Returns:
            The node, or None if it is not in the inventory.
        """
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
    """Load the nodes from the config and the plugins, without contacting any of them.

    Returns:
        The inventory. It includes this machine if the config names no node of its own.

    Raises:
        InputError: The config is invalid, or two plugins provide nodes of the same name.
    """
    return build_inventory(load_config())


def build_inventory(config: Config) -> Inventory:
    """Combine the nodes of a config with the plugins' nodes, whose fields it can override."""
    from_plugins = _plugin_nodes()
    entries = configured_nodes(config)
    from_config = [
        _config_node(name, fields) for name, fields in entries.items() if name not in from_plugins
    ]
    if not from_config and host_name() not in from_plugins:
        from_config = [this_machine()]
    overridden = [replace(node, **entries.get(name, {})) for name, node in from_plugins.items()]
    return Inventory([*from_config, *overridden])


def host_name() -> str:
    """Return this machine's short host name, or `localhost` if that is not a valid node name."""
    name = socket.gethostname().partition(".")[0]
    return name if _NAME.fullmatch(name) else "localhost"


def this_machine() -> Node:
    """Return the node that stands for this machine while the config names no other."""
    return Node(name=host_name(), source=LOCAL, local=True)


def node_names(pattern: str) -> list[str]:
    """Expand a key under `[nodes]` to node names, and check that each is valid."""
    names = expand_names(pattern)
    if invalid := [
        name for name in names or [pattern] if name == "all" or not _NAME.fullmatch(name)
    ]:
        raise InputError(
            f"'{invalid[0]}' cannot be a node's name.",
            remedy="Use letters, digits, '.', '_' and '-', and any name but 'all'.",
        )
    return names


def canonical(name: str) -> str:
    """Replace the alias `local` with this machine's host name."""
    return host_name() if name == LOCAL else name


def configured_nodes(config: Config) -> dict[str, dict[str, Any]]:
    """Return the fields that the config sets for each node. A later layer wins for each field."""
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
    provided = plugins.installed().collect("hive_nodes", Node)
    for plugin, node in sorted(provided, key=lambda pair: pair[1].secondhand):
        if other := nodes.get(node.name):
            if node.secondhand:
                continue
            raise InputError(
                f"Two nodes are named {node.name}: one from {other.source} and one from {plugin}.",
                remedy="Rename or remove one of them.",
            )
        nodes[node.name] = replace(node, source=plugin)
    return nodes
