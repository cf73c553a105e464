"""The hook implementations with which this package plugs into the `hive` command."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hive.core import Check, Command, ConfigSection, hookimpl

if TYPE_CHECKING:
    from hive.core import Node


@hookimpl
def hive_commands() -> list[Command]:
    """Add the `hive cluster` command."""
    return [Command("cluster", "Launch machines and run commands on them.", "hive.cluster.cli:app")]


@hookimpl
def hive_settings() -> list[ConfigSection]:
    """Add the `[cluster]` section to the config."""
    return [ConfigSection("cluster", "hive.cluster.settings:ClusterSettings")]


@hookimpl
def hive_nodes() -> list[Node]:
    """Add the cached nodes of every cluster to the inventory."""
    from hive.cluster import cache

    return [node for entry in cache.read_all() for node in entry.nodes]


@hookimpl
def hive_checks() -> list[Check]:
    """Add the checks of AWS and of the clusters to `hive doctor`."""
    from hive.cluster import doctor

    return [Check("aws", doctor.aws), Check("clusters", doctor.clusters)]
