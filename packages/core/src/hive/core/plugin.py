"""Core's own commands, settings, selectors and checks, registered like those of any plugin."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hive.core.hooks import Check, Command, ConfigSection, SelectorKind, hookimpl

if TYPE_CHECKING:
    from hive.core.domain.nodes import Node


@hookimpl
def hive_commands() -> list[Command]:
    """Provide `hive nodes`, `hive config` and `hive doctor`."""
    return [
        Command("nodes", "List, probe, add and remove nodes.", "hive.core.cli.nodes:app"),
        Command("config", "Show and change settings.", "hive.core.cli.config:app"),
        Command(
            "doctor", "Check the setup, and say how to fix any problem.", "hive.core.cli.doctor:app"
        ),
    ]


@hookimpl
def hive_settings() -> list[ConfigSection]:
    """Declare the `[ssh]` and `[run]` sections of the config."""
    return [
        ConfigSection("ssh", "hive.core.config.sections:SshSettings"),
        ConfigSection("run", "hive.core.config.sections:RunSettings"),
    ]


@hookimpl
def hive_selectors() -> list[SelectorKind]:
    """Provide the `run:ID` selector."""
    return [SelectorKind("run", "hive.core.launch.discovery:select_run")]


@hookimpl
def hive_nodes_changed(removed: Sequence[Node]) -> None:
    """Mark a run as ended once all of its nodes have been removed."""
    from hive.core.launch import records

    removed_ids = {node.id for node in removed}
    for record in records.recent_runs() if removed_ids else ():
        if all(target.node.id in removed_ids for target in record.targets):
            records.mark_ended(record.id)


@hookimpl
def hive_checks() -> list[Check]:
    """Provide core's checks for `hive doctor`."""
    from hive.core import checks

    return [
        Check("plugins", checks.plugins),
        Check("config", checks.config),
        Check("state", checks.state),
        Check("nodes", checks.nodes),
    ]
