"""Which nodes are in which rack."""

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
    nodes: dict[str, str] = Field(default_factory=dict)
    """A selector for each rack's name."""


def racks() -> dict[str, str]:
    return load_settings("racks", RackSettings).nodes


def in_rack(name: str, inventory: Inventory) -> list[Target]:
    known = racks()
    if name not in known:
        raise InputError(f"There is no rack '{name}'.", remedy=did_you_mean(name, known))
    return select(known[name], inventory=inventory)
