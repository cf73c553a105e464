"""What this package adds to hive."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hive.core import Check, Command, ConfigSection, hookimpl

if TYPE_CHECKING:
    from hive.core import Node


@hookimpl
def hive_commands() -> list[Command]:
    return [Command("cluster", "Launch machines and run commands on them.", "hive.cluster.cli:app")]


@hookimpl
def hive_settings() -> list[ConfigSection]:
    return [ConfigSection("cluster", "hive.cluster.settings:ClusterSettings")]


@hookimpl
def hive_nodes() -> list[Node]:
    from hive.cluster import cache

    return [node for entry in cache.read_all() for node in entry.nodes]


@hookimpl
def hive_checks() -> list[Check]:
    from hive.cluster import doctor

    return [Check("aws", doctor.aws), Check("clusters", doctor.clusters)]
