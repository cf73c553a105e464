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
    from hive.reserve.offered import offered_nodes

    return offered_nodes()


@hookimpl
def hive_selectors() -> list[SelectorKind]:
    return [
        SelectorKind("booking", "hive.reserve.hooks:select_booking"),
        SelectorKind("job", "hive.reserve.hooks:select_job"),
    ]


@hookimpl
def hive_claims(nodes: Sequence[Node]) -> list[Claim]:
    from hive.reserve import hooks

    return hooks.claims(nodes)


@hookimpl
def hive_nodes_changed(added: Sequence[Node], removed: Sequence[Node]) -> None:
    from hive.reserve import hooks

    hooks.nodes_changed(added, removed)


@hookimpl
def hive_run_changed(run: RunRecord, ended: bool) -> None:
    from hive.reserve import hooks

    hooks.record_run(run, ended=ended)


@hookimpl
def hive_checks() -> list[Check]:
    from hive.reserve.checkup import examine_calendar, examine_watcher

    return [Check("calendar", examine_calendar), Check("watcher", examine_watcher)]
