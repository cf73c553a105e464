"""The checks that core contributes to `hive doctor`."""

import asyncio
import tempfile
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from hive.core import paths
from hive.core.config import layers
from hive.core.config.layers import Config
from hive.core.devices.probe import probe_node
from hive.core.domain.nodes import Node
from hive.core.domain.ranges import fold_names
from hive.core.errors import HiveError
from hive.core.event_loop import block
from hive.core.hooks import Command, Diagnosis
from hive.core.inventory.loader import configured_nodes, load_inventory
from hive.core.launch import logind
from hive.core.plugins import installed, load
from hive.core.remote.connection import Connection
from hive.core.remote.pool import Connections
from hive.core.units import format_duration

_MAX_CONCURRENT_NODES = 256
_DRIVER_REMEDY = "Check the driver there. After a driver upgrade, a node needs a reboot."
_WARNING_REMEDY = "Run the vendor's tool there to see its whole message."
_CLOCK_TOLERANCE_S = 5
_CLOCK_REMEDY = "Run `sudo timedatectl set-ntp true` on whichever is wrong."


def plugins() -> Iterator[Diagnosis]:
    """Check that every installed plugin and each of its commands can be loaded."""
    installed().collect("hive_nodes", Node)
    for plugin, command in installed().collect("hive_commands", Command):
        try:
            load(plugin, command.app)
        except HiveError as error:
            installed().failures[plugin] = error.message
    for failure in installed().failures.values():
        yield Diagnosis("failed", failure, remedy="Reinstall or remove it.")
    if working := [name for name in installed().distributions if name not in installed().failures]:
        yield Diagnosis("ok", f"Loaded {', '.join(working)}.")


def config() -> Iterator[Diagnosis]:
    """Validate every section of the config."""
    loaded = layers.load_config()
    for section in loaded.values:
        check_section(section, loaded)
    sources = ", ".join(layer.source for layer in loaded.layers)
    yield Diagnosis("ok", f"Read {sources}." if sources else "Nothing is set, and defaults apply.")


def check_section(section: str, loaded: Config) -> dict[str, Any] | None:
    """Validate a config section, and return its values with the defaults filled in.

    Return None if the package that reads the section is not installed.
    """
    loaded.check_sections()
    if section == "nodes":
        return {**configured_nodes(loaded), **loaded.values.get("nodes", {})}
    if section in layers.declared_sections():
        return loaded.section(section, layers.model_of(section)).model_dump()
    return None


def state() -> Iterator[Diagnosis]:
    """Check that hive can write in its state folder."""
    folder = paths.state_dir()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        message = f"Cannot write in {folder}: {error.strerror}."
        yield Diagnosis("failed", message, remedy="Set HIVE_HOME to a folder that you can write.")
    else:
        yield Diagnosis("ok", f"Kept in {folder}.")


def nodes() -> Iterator[Diagnosis]:
    """Check each node's login, GPUs, logout settings and clock, and group equal diagnoses."""
    inventory = list(load_inventory())
    names: dict[Diagnosis, list[str]] = {}
    for node, diagnoses in zip(inventory, block(_check_nodes(inventory)), strict=True):
        for diagnosis in diagnoses:
            names.setdefault(diagnosis, []).append(node.name)
    for shared, node_names in names.items():
        yield Diagnosis(
            shared.status, f"{fold_names(node_names)}: {shared.message}", remedy=shared.remedy
        )


async def _check_nodes(inventory: list[Node]) -> list[list[Diagnosis]]:
    slots = asyncio.Semaphore(_MAX_CONCURRENT_NODES)

    async def check(node: Node) -> list[Diagnosis]:
        async with slots:
            try:
                return await _check_node(connections, node)
            except HiveError as error:
                remedy = error.remedy or "Check that it is up, and that `ssh` reaches it."
                return [Diagnosis("failed", error.message, remedy=remedy)]

    async with Connections() as connections:
        return await asyncio.gather(*map(check, inventory))


async def _check_node(connections: Connections, node: Node) -> list[Diagnosis]:
    connection = await connections.to(node)
    reading = await probe_node(connection)
    faults = [reading.error, *(f"GPU {d.name}: {d.error}" for d in reading.devices if d.error)]
    diagnoses = [Diagnosis("failed", fault, remedy=_DRIVER_REMEDY) for fault in faults if fault]
    if not diagnoses:
        gpus = [device for device in reading.devices if not device.parent]
        kind = "simulated " if any(gpu.simulated for gpu in gpus) else ""
        plural = "" if len(gpus) == 1 else "s"
        diagnoses.append(Diagnosis("ok", f"reached, with {len(gpus) or 'no'} {kind}GPU{plural}."))
    for device in reading.devices:
        if device.warning and not device.parent:
            message = f"GPU {device.name}: {device.warning}"
            diagnoses.append(Diagnosis("warning", message, remedy=_WARNING_REMEDY))
    if risk := await logind.logout_risk(connection):
        diagnoses.append(Diagnosis("warning", risk, remedy=logind.REMEDY))
    if skew := await _clock_skew(connection):
        diagnoses.append(Diagnosis("warning", skew, remedy=_CLOCK_REMEDY))
    return diagnoses


async def _clock_skew(connection: Connection) -> str | None:
    """Describe how far the node's clock is off, or return None if it is close enough.

    The round-trip time is allowed for, so a slow link is never mistaken for skew.
    """
    sent_at = int(time.time())
    answer = (await connection.run("date +%s")).stdout.strip()
    if not answer.isdigit():
        return "its clock cannot be read with `date +%s`."
    offsets = {"ahead of": int(answer) - int(time.time()), "behind": sent_at - int(answer)}
    for direction, seconds in offsets.items():
        if seconds > _CLOCK_TOLERANCE_S:
            gap = format_duration(timedelta(seconds=seconds))
            return f"its clock is {gap} {direction} this machine's."
    return None
