"""Probes nodes with one command each. A failing or slow node does not affect the others."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from hive.core.devices.amd import read_amd
from hive.core.devices.host import read_host, with_owners
from hive.core.devices.nvidia import read_nvidia
from hive.core.devices.probe_output import ProbeOutput, parse_probe_output
from hive.core.devices.readings import Device, NodeReading
from hive.core.domain.nodes import Node
from hive.core.errors import HiveError
from hive.core.event_loop import block
from hive.core.remote import shell
from hive.core.remote.connection import Connection
from hive.core.remote.pool import Connections

TIMEOUT_S = 20.0
_MAX_CONCURRENT_NODES = 256
_MAX_OUTPUT_BYTES = 8 * 1024**2
_TOOLS = {"nvidia": "nvidia-smi", "rocm": "rocm-smi", "amd": "amd-smi", "host": "The node"}


def probe(nodes: Iterable[Node], *, timeout: float = TIMEOUT_S) -> list[NodeReading]:
    """Read the devices, CPU, memory and disk of several nodes concurrently.

    Args:
        nodes: The nodes to read.
        timeout: The seconds that each node may take, counted from the login.

    Returns:
        One reading for each node, in order. A node that fails has the cause in its `error`.
    """
    return block(_probe_all(list(nodes), timeout))


async def _probe_all(nodes: list[Node], timeout: float) -> list[NodeReading]:
    slots = asyncio.Semaphore(_MAX_CONCURRENT_NODES)

    async def probe_one(node: Node) -> NodeReading:
        async with slots:
            try:
                return await probe_node(await connections.to(node), timeout)
            except HiveError as error:
                return NodeReading(node=node, taken_at=datetime.now(UTC), error=error.one_line)

    async with Connections() as connections:
        return await asyncio.gather(*map(probe_one, nodes))


async def probe_node(connection: Connection, timeout: float = TIMEOUT_S) -> NodeReading:
    """Read one node's devices, CPU, memory and disk over an open connection.

    Args:
        connection: The connection to the node.
        timeout: The seconds to wait. After that, the reading has what arrived, and an `error`.

    Returns:
        The node's reading.

    Raises:
        NodeError: The connection was lost.
        HiveError: The probe printed more than 8 MiB.
    """
    output = bytearray()
    # The client enforces the deadline, because nvidia-smi can hang where no signal reaches it.
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            async with connection.stream(shell.script(__package__, "probe.sh")) as process:
                async for stream, chunk in process:
                    output += chunk if stream == "stdout" else b""
                    if len(output) > _MAX_OUTPUT_BYTES:
                        raise HiveError("The probe printed more than the limit of 8 MiB.")
    return _reading(connection.node, parse_probe_output(bytes(output)), timeout)


def _reading(node: Node, sections: ProbeOutput, timeout: float) -> NodeReading:
    nvidia, amd = read_nvidia(sections, node.id), read_amd(sections, node.id)
    errors = [_timeout_message(sections, timeout), nvidia.error, amd.error]
    return NodeReading(
        node=node,
        taken_at=datetime.now(UTC),
        error=" ".join(filter(None, errors)) or None,
        devices=with_owners(_merge_vendors(nvidia.devices, amd.devices), sections),
        **read_host(sections),
    )


def _merge_vendors(nvidia: tuple[Device, ...], amd: tuple[Device, ...]) -> tuple[Device, ...]:
    """Join the two vendors' devices. Both count from 0, so AMD's are numbered after NVIDIA's."""
    first_free = max((device.index for device in nvidia), default=-1) + 1
    return (*nvidia, *(replace(device, index=device.index + first_free) for device in amd))


def _timeout_message(sections: ProbeOutput, timeout: float) -> str | None:
    unfinished = [name for name, section in sections.items() if section.status is None]
    for name in unfinished if sections else ["host"]:
        if tool := _TOOLS.get(name.partition("-")[0]):
            return f"{tool} did not answer within {timeout:g} s."
    return None
