"""Finds the listening TCP ports of a node, and which of them a run owns."""

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address

from hive.core.domain.nodes import Target
from hive.core.errors import HiveError
from hive.core.launch import folder
from hive.core.remote.connection import Connection

Address = IPv4Address | IPv6Address

_FIRST_USER_ID = 1000
_ANY_4, _ANY_6 = IPv4Address(0), IPv6Address(0)
_LOOPBACK_4, _LOOPBACK_6 = IPv4Address("127.0.0.1"), IPv6Address(1)
_REACHED_AT: dict[Address, list[Address]] = {
    _ANY_4: [_LOOPBACK_4],
    _ANY_6: [_LOOPBACK_4, _LOOPBACK_6],
}
_ADD_PROCESSES = """hive_alive pid || hive_pid=
hive_owners="$hive_owners $(hive_tree "$hive_marker" "$hive_pid" "")"
"""


@dataclass(frozen=True, kw_only=True)
class Listener:
    """A listening TCP socket on a node, which may be owned by the run or else by the account."""

    address: Address
    port: int
    is_owned: bool
    trusted: bool
    """Whether it may be forwarded to: it is owned or, without a run, is a system service."""


async def read_listeners(connection: Connection, ranks: Sequence[Target]) -> list[Listener]:
    """List the node's listeners, marking those of `ranks` or, without ranks, of the account."""
    script = "hive_owners=\n" + "".join(folder.functions_for(r) + _ADD_PROCESSES for r in ranks)
    script += folder.scripts("listeners") + 'hive_listeners "${hive_owners# }"'
    result = await connection.run(script, timeout=folder.COMMAND_TIMEOUT, check=True)
    try:
        return parse_listeners(result.stdout.decode(), of_run=bool(ranks))
    except (ValueError, struct.error) as error:
        raise HiveError(f"The ports of {connection.node.name} cannot be read: {error}.") from error


def parse_listeners(text: str, *, of_run: bool) -> list[Listener]:
    """Parse the output of `hive_listeners`."""
    account, *lines = text.splitlines()
    held = {line.split()[1] for line in lines if line.endswith(" 1")}
    listeners = []
    for line in lines:
        endpoint, socket_id, user_id, _ = line.split()
        is_owned = socket_id in held if of_run else user_id == account
        trusted = is_owned or (not of_run and int(user_id) < _FIRST_USER_ID)
        address, port = _parse_endpoint(endpoint)
        listeners.append(Listener(address=address, port=port, is_owned=is_owned, trusted=trusted))
    return listeners


def trusted_addresses(listeners: Iterable[Listener], port: int) -> list[str]:
    """Return each address at which only trusted sockets answer on the port.

    Two programs can have one port at different addresses, such as 127.0.0.1 and ::1, so the name
    `localhost` could lead to either.
    """
    on_port = [listener for listener in listeners if listener.port == port]
    addresses = []
    for listener in on_port:
        for address in _REACHED_AT.get(listener.address, [listener.address]):
            # The kernel picks the most specific address that is listened on.
            choices = [address, _ANY_4, _ANY_6] if address.version == 4 else [address, _ANY_6]
            groups = (
                [candidate for candidate in on_port if candidate.address == bound]
                for bound in choices
            )
            if all(candidate.trusted for candidate in next(filter(None, groups))):
                addresses.append(str(address))
    return list(dict.fromkeys(addresses))


def _parse_endpoint(endpoint: str) -> tuple[Address, int]:
    host, _, port = endpoint.rpartition(":")
    if host.startswith("="):
        address, number = ip_address(host.strip("=[]")), int(port)
    else:
        words = struct.iter_unpack("<I", bytes.fromhex(host))
        address = ip_address(b"".join(word.to_bytes(4) for (word,) in words))
        number = int(port, 16)
    return getattr(address, "ipv4_mapped", None) or address, number
