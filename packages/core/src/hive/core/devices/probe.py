"""Reads nodes, with one command each. No node's trouble is raised, or holds up another."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from hive.core.devices.amd import read_amd
from hive.core.devices.host import read_host, with_owners
from hive.core.devices.nvidia import read_nvidia
from hive.core.devices.probe_output import Transcript, parse_transcript
from hive.core.devices.readings import Device, NodeReading
from hive.core.domain.nodes import Node
from hive.core.errors import HiveError
from hive.core.event_loop import block
from hive.core.remote import shell
from hive.core.remote.connection import Connection
from hive.core.remote.pool import Connections

TIMEOUT_S = 20.0
_NODES_AT_ONCE = 256
_MAX_OUTPUT_BYTES = 8 * 1024**2
_TOOLS = {"nvidia": "nvidia-smi", "rocm": "rocm-smi", "amd": "amd-smi", "host": "The node"}


def probe(nodes: Iterable[Node], *, timeout: float = TIMEOUT_S) -> list[NodeReading]:
    """One reading for each node, in order. `timeout` is in seconds, from the login."""
    return block(_probe_all(list(nodes), timeout))


async def _probe_all(nodes: list[Node], timeout: float) -> list[NodeReading]:
    slots = asyncio.Semaphore(_NODES_AT_ONCE)

    async def probe_one(node: Node) -> NodeReading:
        async with slots:
            try:
                return await probe_node(await connections.to(node), timeout)
            except HiveError as error:
                return NodeReading(node=node, taken_at=datetime.now(UTC), error=error.one_line)

    async with Connections() as connections:
        return await asyncio.gather(*map(probe_one, nodes))


async def probe_node(connection: Connection, timeout: float = TIMEOUT_S) -> NodeReading:
    """Like `probe`, over a connection that is kept. Losing it raises `NodeError`."""
    output = bytearray()
    # The deadline is ours, since nvidia-smi can hang where no signal on the node reaches it.
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            async with connection.stream(shell.script(__package__, "probe.sh")) as process:
                async for stream, chunk in process:
                    output += chunk if stream == "stdout" else b""
                    if len(output) > _MAX_OUTPUT_BYTES:
                        raise HiveError("The probe printed more than the limit of 8 MiB.")
    return _reading(connection.node, parse_transcript(bytes(output)), timeout)


def _reading(node: Node, transcript: Transcript, timeout: float) -> NodeReading:
    nvidia, amd = read_nvidia(transcript, node.id), read_amd(transcript, node.id)
    errors = [_hang(transcript, timeout), nvidia.error, amd.error]
    return NodeReading(
        node=node,
        taken_at=datetime.now(UTC),
        error=" ".join(filter(None, errors)) or None,
        devices=with_owners(_numbered_on(nvidia.devices, amd.devices), transcript),
        **read_host(transcript),
    )


def _numbered_on(nvidia: tuple[Device, ...], amd: tuple[Device, ...]) -> tuple[Device, ...]:
    """Join the two vendors' devices. Both count from 0, so AMD's are numbered after NVIDIA's."""
    first_free = max((device.index for device in nvidia), default=-1) + 1
    return (*nvidia, *(replace(device, index=device.index + first_free) for device in amd))


def _hang(transcript: Transcript, timeout: float) -> str | None:
    unfinished = [name for name, section in transcript.items() if section.status is None]
    for name in unfinished if transcript else ["host"]:
        if tool := _TOOLS.get(name.partition("-")[0]):
            return f"{tool} did not answer within {timeout:g} s."
    return None
