"""Reads the racks from the config, and resolves `rack:NAME` to nodes."""

from pydantic import Field

from hive.core import (
    InputError,
    Inventory,
    Settings,
    Target,
    did_you_mean,
    load_settings,
    select,
)


class RackSettings(Settings):
    """The `[racks]` section of the config."""

    nodes: dict[str, str] = Field(default_factory=dict)
    """The selector of each rack's nodes, by the rack's name."""


def racks() -> dict[str, str]:
    """Return the selector of each configured rack, by the rack's name."""
    return load_settings("racks", RackSettings).nodes


def in_rack(name: str, inventory: Inventory) -> list[Target]:
    """Return the targets in the named rack, or raise InputError if there is no such rack."""
    known = racks()
    if name not in known:
        raise InputError(f"There is no rack '{name}'.", remedy=did_you_mean(name, known))
    return select(known[name], inventory=inventory)
