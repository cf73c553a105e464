"""Core's part of `hive doctor`."""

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

_NODES_AT_ONCE = 256
_DRIVER_REMEDY = "Check the driver there. After a driver upgrade, a node needs a reboot."
_WARNING_REMEDY = "Run the vendor's tool there to see its whole message."
_CLOCK_TOLERANCE_S = 5
_CLOCK_REMEDY = "Run `sudo timedatectl set-ntp true` on whichever is wrong."


def plugins() -> Iterator[Diagnosis]:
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
    loaded = layers.load_config()
    for section in loaded.values:
        check_section(section, loaded)
    sources = ", ".join(layer.source for layer in loaded.layers)
    yield Diagnosis("ok", f"Read {sources}." if sources else "Nothing is set, and defaults apply.")


def check_section(section: str, loaded: Config) -> dict[str, Any] | None:
    """Its values with their defaults, or None if the package that reads it is not installed."""
    loaded.check_sections()
    if section == "nodes":
        return {**configured_nodes(loaded), **loaded.values.get("nodes", {})}
    if section in layers.declared_sections():
        return loaded.section(section, layers.model_of(section)).model_dump()
    return None


def state() -> Iterator[Diagnosis]:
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
    inventory = list(load_inventory())
    names: dict[Diagnosis, list[str]] = {}
    for node, diagnoses in zip(inventory, block(_examine_all(inventory)), strict=True):
        for diagnosis in diagnoses:
            names.setdefault(diagnosis, []).append(node.name)
    for found, alike in names.items():
        yield Diagnosis(found.status, f"{fold_names(alike)}: {found.message}", remedy=found.remedy)


async def _examine_all(inventory: list[Node]) -> list[list[Diagnosis]]:
    slots = asyncio.Semaphore(_NODES_AT_ONCE)

    async def examine(node: Node) -> list[Diagnosis]:
        async with slots:
            try:
                return await _examine(connections, node)
            except HiveError as error:
                remedy = error.remedy or "Check that it is up, and that `ssh` reaches it."
                return [Diagnosis("failed", error.message, remedy=remedy)]

    async with Connections() as connections:
        return await asyncio.gather(*map(examine, inventory))


async def _examine(connections: Connections, node: Node) -> list[Diagnosis]:
    connection = await connections.to(node)
    reading = await probe_node(connection)
    faults = [reading.error, *(f"GPU {d.name}: {d.error}" for d in reading.devices if d.error)]
    found = [Diagnosis("failed", fault, remedy=_DRIVER_REMEDY) for fault in faults if fault]
    if not found:
        gpus = [device for device in reading.devices if not device.parent]
        kind = "simulated " if any(gpu.simulated for gpu in gpus) else ""
        plural = "" if len(gpus) == 1 else "s"
        found.append(Diagnosis("ok", f"reached, with {len(gpus) or 'no'} {kind}GPU{plural}."))
    for device in reading.devices:
        if device.warning and not device.parent:
            message = f"GPU {device.name}: {device.warning}"
            found.append(Diagnosis("warning", message, remedy=_WARNING_REMEDY))
    if risk := await logind.logout_risk(connection):
        found.append(Diagnosis("warning", risk, remedy=logind.REMEDY))
    if skew := await _clock_skew(connection):
        found.append(Diagnosis("warning", skew, remedy=_CLOCK_REMEDY))
    return found


async def _clock_skew(connection: Connection) -> str | None:
    """Only what the round trip cannot explain counts, so a slow link is never taken for skew."""
    asked = int(time.time())
    answer = (await connection.run("date +%s")).stdout.strip()
    if not answer.isdigit():
        return "its clock cannot be read with `date +%s`."
    leads = {"ahead of": int(answer) - int(time.time()), "behind": asked - int(answer)}
    for way, seconds in leads.items():
        if seconds > _CLOCK_TOLERANCE_S:
            gap = format_duration(timedelta(seconds=seconds))
            return f"its clock is {gap} {way} this machine's."
    return None
