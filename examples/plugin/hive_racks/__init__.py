"""Adds `[racks]` to the config, the command `hive racks` and the selector `rack:NAME`.

Every `hive` command imports this module, so the rest is named here and imported when needed.
"""

from hive.core import Command, ConfigSection, SelectorKind, hookimpl


@hookimpl
def hive_settings() -> list[ConfigSection]:
    """Add the `[racks]` section to the config."""
    return [ConfigSection("racks", "hive_racks.layout:RackSettings")]


@hookimpl
def hive_commands() -> list[Command]:
    """Add the `hive racks` command."""
    return [Command("racks", "Show which nodes are in each rack.", "hive_racks.cli:app")]


@hookimpl
def hive_selectors() -> list[SelectorKind]:
    """Add the `rack:NAME` selector."""
    return [SelectorKind("rack", "hive_racks.layout:in_rack")]
