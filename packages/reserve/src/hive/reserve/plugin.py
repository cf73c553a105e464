"""Reserve's plugin hooks. Every command imports this module, so the work is in `hooks`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hive.core import Check, Claim, Command, ConfigSection, SelectorKind, hookimpl

if TYPE_CHECKING:
    from hive.core import Node, RunRecord


@hookimpl
def hive_commands() -> list[Command]:
    """Add the `hive reserve` command."""
    return [Command("reserve", "Book GPUs, and run programs on them.", "hive.reserve.cli.app:app")]


@hookimpl
def hive_settings() -> list[ConfigSection]:
    """Add the `[reserve]` section to the config."""
    return [ConfigSection("reserve", "hive.reserve.settings:ReserveSettings")]


@hookimpl
def hive_nodes() -> list[Node]:
    """Return the nodes of the server in use, or on a server those that admins have registered.

    Every command calls this, so it only reads files.
    """
    from hive.reserve.client.logins import logins_file
    from hive.reserve.store.node_lists import registered_nodes

    if not logins_file().exists():
        return registered_nodes()
    from hive.reserve.wiring import server_in_use, server_nodes

    return server_nodes(url) if (url := server_in_use()) else registered_nodes()


@hookimpl
def hive_selectors() -> list[SelectorKind]:
    """Add the selectors `booking:ID` and `job:ID`."""
    return [
        SelectorKind("booking", "hive.reserve.hooks.handlers:select_booking"),
        SelectorKind("job", "hive.reserve.hooks.handlers:select_job"),
    ]


@hookimpl
def hive_claims(nodes: Sequence[Node]) -> list[Claim]:
    """Return the bookings, jobs and unfetched results that depend on these nodes."""
    from hive.reserve.hooks import handlers

    return handlers.claims(nodes)


@hookimpl
def hive_nodes_changed(added: Sequence[Node], removed: Sequence[Node]) -> None:
    """Tell the calendar or its server that nodes were added or removed."""
    from hive.reserve.hooks import handlers

    handlers.nodes_changed(added, removed)


@hookimpl
def hive_run_changed(run: RunRecord, ended: bool) -> None:
    """Record the start or the end of a run in a booking."""
    from hive.reserve.hooks import handlers

    handlers.record_run(run, ended=ended)


@hookimpl
def hive_checks() -> list[Check]:
    """Add the checks of the calendar and the watcher to `hive doctor`."""
    from hive.reserve.hooks.doctor import examine_calendar, examine_watcher

    return [Check("calendar", examine_calendar), Check("watcher", examine_watcher)]
