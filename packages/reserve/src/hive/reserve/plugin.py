"""What reserve adds to hive. Every command imports this, so the work is in `hooks`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hive.core import Check, Claim, Command, ConfigSection, SelectorKind, hookimpl

if TYPE_CHECKING:
    from hive.core import Node, RunRecord


@hookimpl
def hive_commands() -> list[Command]:
    return [Command("reserve", "Book GPUs, and run programs on them.", "hive.reserve.cli.app:app")]


@hookimpl
def hive_settings() -> list[ConfigSection]:
    return [ConfigSection("reserve", "hive.reserve.settings:ReserveSettings")]


@hookimpl
def hive_nodes() -> list[Node]:
    """Return a member's server's nodes, or on a server those that admins have registered.

    Every command asks, so this only reads files.
    """
    from hive.reserve.client.logins import logins_file
    from hive.reserve.store.node_lists import registered_nodes

    if not logins_file().exists():
        return registered_nodes()
    from hive.reserve.wiring import server_in_use, server_nodes

    return server_nodes(url) if (url := server_in_use()) else registered_nodes()


@hookimpl
def hive_selectors() -> list[SelectorKind]:
    return [
        SelectorKind("booking", "hive.reserve.hooks.handlers:select_booking"),
        SelectorKind("job", "hive.reserve.hooks.handlers:select_job"),
    ]


@hookimpl
def hive_claims(nodes: Sequence[Node]) -> list[Claim]:
    from hive.reserve.hooks import handlers

    return handlers.claims(nodes)


@hookimpl
def hive_nodes_changed(added: Sequence[Node], removed: Sequence[Node]) -> None:
    from hive.reserve.hooks import handlers

    handlers.nodes_changed(added, removed)


@hookimpl
def hive_run_changed(run: RunRecord, ended: bool) -> None:
    from hive.reserve.hooks import handlers

    handlers.record_run(run, ended=ended)


@hookimpl
def hive_checks() -> list[Check]:
    from hive.reserve.hooks.doctor import examine_calendar, examine_watcher

    return [Check("calendar", examine_calendar), Check("watcher", examine_watcher)]
