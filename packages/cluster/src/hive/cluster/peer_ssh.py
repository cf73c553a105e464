"""Lets the nodes of a cluster log in to each other, with a key that only they have."""

import asyncio
import shlex
from collections.abc import Sequence
from datetime import timedelta
from importlib import resources

from hive.core import Connection, Connections, HiveError, Node, block

FOLDER = "~/.ssh/hive"
_TIMEOUT = timedelta(minutes=2)


def connect(nodes: Sequence[Node]) -> None:
    """Set up SSH between the nodes, and block until that is done."""

    async def work() -> None:
        async with Connections() as connections:
            await share_key(connections, nodes)

    block(work())


async def share_key(connections: Connections, nodes: Sequence[Node]) -> None:
    """Give every node the cluster's key, and the SSH config for reaching the others.

    The first node stores the key, so every machine that does this hands out the same one.
    """
    from hive.cluster import ssh_keys

    first = await connections.to(nodes[0])
    private = await _call(first, "keep_key", stdin=ssh_keys.new_key_pair().private.encode())
    try:
        public = ssh_keys.derive_public_key(private)
    except ValueError as error:
        message = f"{FOLDER}/key on {nodes[0].name} is not a key."
        raise HiveError(message, remedy="Remove it, and try again.") from error
    config = ssh_config(nodes, key=f"{FOLDER}/key", known_hosts=f"{FOLDER}/known_hosts")

    async def join(node: Node) -> None:
        connection = await connections.to(node)
        await _call(connection, "join", public, config, known_hosts(nodes), stdin=private)

    for outcome in await asyncio.gather(*map(join, nodes), return_exceptions=True):
        if outcome:
            raise outcome


def ssh_config(
    nodes: Sequence[Node], *, key: str, known_hosts: str, by_address: bool = True
) -> str:
    """Return the OpenSSH config with which one of these nodes reaches the others."""

    def block_for(node: Node) -> str:
        kind = (node.host_key or "").partition(" ")[0]
        settings = {
            "HostName": node.peer_address or node.address or node.name,
            "Port": node.port,
            "User": node.user,
            "IdentityFile": _quoted(key),
            "UserKnownHostsFile": _quoted(known_hosts),
            # The alias is the id, since a later node may get the same name and address.
            "HostKeyAlias": node.id,
            "StrictHostKeyChecking": "yes" if node.host_key else "accept-new",
            # A node may serve other keys too, which are neither asked for nor learned.
            "HostKeyAlgorithms": kind != "ssh-rsa" and kind,
            "UpdateHostKeys": kind and "no",
        }
        lines = (f"    {name} {value}\n" for name, value in settings.items() if value)
        address = f" {node.peer_address}" if by_address and node.peer_address else ""
        return f"Host {node.name}{address}\n{''.join(lines)}"

    return "".join(map(block_for, nodes))


def known_hosts(nodes: Sequence[Node]) -> str:
    """Return the text of a known_hosts file that lists each node's host key under its id."""
    return "".join(f"{node.id} {node.host_key}\n" for node in nodes if node.host_key)


def _quoted(path: str) -> str:
    return '"{}"'.format(path.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%"))


async def _call(connection: Connection, function: str, *arguments: str, stdin: bytes) -> bytes:
    script = (resources.files(__package__) / "peer_ssh.sh").read_text()
    line = f"{script}\n{shlex.join([function, *arguments])}"
    return (await connection.run(line, stdin=stdin, timeout=_TIMEOUT, check=True)).stdout
