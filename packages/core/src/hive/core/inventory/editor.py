"""Adds nodes to the user's config and removes them, and tells the plugins."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hive.core import paths
from hive.core.config import layers
from hive.core.config.editor import ConfigDraft, edit_config
from hive.core.config.layers import Config
from hive.core.config.validation import Key
from hive.core.domain.nodes import Node
from hive.core.domain.ranges import expand_names, fold_names, split_list
from hive.core.errors import InputError
from hive.core.inventory import loader
from hive.core.plugins import announce_nodes

Entries = Mapping[str, Mapping[str, Any]]
"""The settings of each node, by its name."""


def add_nodes(entries: Entries) -> list[Node]:
    """Add nodes to the user's config file, and tell the plugins.

    Args:
        entries: The keys of `[nodes.NAME]` for each node, by name. A node that is already in the
            inventory is left unchanged.

    Returns:
        The nodes that were added.

    Raises:
        InputError: A name or setting is invalid, or the file cannot be edited safely.
        HiveError: The file cannot be written.
    """
    with edit_config(loader.build_inventory) as draft:
        known = {n.name for n in loader.build_inventory(draft.config) if n.source != loader.LOCAL}
        new = {
            name: table for name, table in entries.items() if loader.canonical(name) not in known
        }
        draft.set({("nodes", pattern): table for pattern, table in _as_ranges(new)})
    inventory = loader.build_inventory(draft.config)
    added = [node for name in new if (node := inventory.get(loader.canonical(name)))]
    announce_nodes(added=added)
    return added


def _as_ranges(entries: Entries) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Fold consecutive nodes with equal settings into one range, if that keeps their order."""
    for table, group in itertools.groupby(entries, key=entries.__getitem__):
        names = list(group)
        folded = fold_names(names)
        for pattern in split_list(folded) if expand_names(folded) == names else names:
            yield pattern, table


def split_out_of_range(draft: ConfigDraft, key: Key) -> None:
    """If `key` is a setting of one node of a range, take that node out of the range."""
    tables = draft.values.get("nodes")
    if len(key) != 3 or key[0] != "nodes" or not isinstance(tables, dict) or key[1] in tables:
        return
    for pattern, table in tables.items():
        names = expand_names(pattern)
        if key[1] in names and len(names) > 1:
            draft.rename(("nodes", pattern), fold_names(n for n in names if n != key[1]))
            draft.set({key[:2]: table})


def check_removable(nodes: Sequence[Node]) -> None:
    """Raise `InputError` unless every node is defined by the user's config file alone."""
    system = loader.configured_nodes(Config(layers.system_layers()))
    user = loader.configured_nodes(Config(layers.user_layers()))
    for node in nodes:
        if node.source == loader.LOCAL:
            raise InputError(
                f"{node.name} is this machine, which is listed only until you add a node."
            )
        if node.source != "config":
            remedy = f"Run `hive cluster down {node.cluster}`." if node.cluster else None
            raise InputError(f"{node.name} comes from the plugin '{node.source}'.", remedy=remedy)
        if node.name in system or node.name not in user:
            source = (
                paths.system_config_file() if node.name in system else "a HIVE_NODES__ variable"
            )
            raise InputError(f"{node.name} is named in {source}, which hive does not edit.")


def remove_nodes(nodes: Sequence[Node]) -> None:
    """Remove nodes from the user's config file. The rest of a node's range stays."""
    removed_names = {node.name for node in nodes}
    with edit_config(loader.build_inventory) as draft:
        emptied = []
        for pattern in draft.values.get("nodes", {}):
            names = expand_names(pattern)
            remaining = [name for name in names if loader.canonical(name) not in removed_names]
            if not remaining:
                emptied.append(("nodes", pattern))
            elif remaining != names:
                draft.rename(("nodes", pattern), fold_names(remaining))
        draft.remove(emptied)
    announce_nodes(removed=nodes)
