"""Builds the environment variables by which the ranks of a distributed run find each other."""

import ipaddress
import json
import random
from collections.abc import Sequence
from dataclasses import dataclass

from hive.core.domain.nodes import Target
from hive.core.errors import HiveError

_PORTS = range(20_000, 32_000)  # Below the ports that Linux hands to outgoing connections.
_PORTS_OFFERED = 8


def offered_ports(run_id: str, rank: int) -> str:
    """Return candidate ports in /proc/net/tcp's hexadecimal. Each rank gets different ones."""
    first = random.Random(run_id).randrange(len(_PORTS)) + rank * _PORTS_OFFERED
    return " ".join(f"{_PORTS[(first + i) % len(_PORTS)]:04X}" for i in range(_PORTS_OFFERED))


@dataclass(frozen=True)
class Peer:
    """The addresses and free ports that a rank reported when it was ready to start."""

    target: Target
    client_address: str | None
    own_address: str | None
    host_name: str
    has_gpus: bool
    ports: list[int]

    @classmethod
    def parse(cls, target: Target, facts: str) -> "Peer":
        """Parse the facts that prepare.sh prints after `ready`."""
        client, server, host_name, has_gpus, *ports = facts.split()
        if len(ports) < 3:
            raise HiveError(f"{target.node.name} has no free port between 20000 and 32000.")
        # On this machine, SSH_CONNECTION describes the user's own login, not a link from hive.
        over_ssh = not target.node.local and client != "-"
        client_address, own_address = (client, server) if over_ssh else (None, None)
        return cls(
            target,
            client_address,
            own_address,
            host_name,
            has_gpus == "yes",
            [int(p, 16) for p in ports],
        )


def rank_variables(peers: Sequence[Peer], parameter_servers: int = 0) -> list[dict[str, str]]:
    """Return for each rank the variables that torchrun, PyTorch, JAX and TensorFlow read.

    The last ranks are the parameter servers, which only TensorFlow uses.
    """
    addresses, size = _addresses(peers), len(peers) - parameter_servers
    endpoints = [
        _endpoint(address, p.ports[0]) for address, p in zip(addresses, peers, strict=True)
    ]
    cluster = {"worker": endpoints[:size]} | ({"ps": endpoints[size:]} if parameter_servers else {})

    def tensorflow(role: str, index: int) -> dict[str, str]:
        return {
            "TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": role, "index": index}})
        }

    workers = [
        _worker_variables(peers[:size], rank, addresses[0]) | tensorflow("worker", rank)
        for rank in range(size)
    ]
    ranks = workers + [tensorflow("ps", index) for index in range(parameter_servers)]
    return [
        rank | _interface_hints(own_address, addresses)
        for rank, own_address in zip(ranks, addresses, strict=True)
    ]


def _interface_hints(own_address: str, addresses: Sequence[str]) -> dict[str, str]:
    """Return the addresses from which interface.sh chooses a rank's network interface."""
    peer = next((address for address in addresses if address != own_address), own_address)
    return {"HIVE_ADDRESS": own_address, "HIVE_PEER_ADDRESS": peer}


def _worker_variables(workers: Sequence[Peer], rank: int, first_address: str) -> dict[str, str]:
    _, torch_port, jax_port = workers[0].ports[:3]
    # torchrun reads only the names that start with PET_, and would silently run alone.
    torch = {
        "MASTER_ADDR": first_address,
        "MASTER_PORT": torch_port,
        "NNODES": len(workers),
        "NODE_RANK": rank,
        "NPROC_PER_NODE": _processes_per_node(workers[rank]),
    }
    values = {
        **torch,
        **{f"PET_{name}": value for name, value in torch.items()},
        "RANK": rank,
        "WORLD_SIZE": len(workers),
        "LOCAL_RANK": 0,
        "JAX_COORDINATOR_ADDRESS": _endpoint(first_address, jax_port),
        "JAX_NUM_PROCESSES": len(workers),
        "JAX_PROCESS_ID": rank,
    }
    return {name: str(value) for name, value in values.items()}


def _processes_per_node(peer: Peer) -> int | str:
    if peer.target.devices is not None:
        return len(set(peer.target.devices)) or 1
    return "gpu" if peer.has_gpus else 1


def _addresses(peers: Sequence[Peer]) -> list[str]:
    """Return the address at which the other ranks can reach each peer.

    The server side of the SSH connection is the node's own address, even behind a jump host or NAT.
    """
    one_host = not any(_routable(peer.own_address) for peer in peers) and (
        len({peer.host_name for peer in peers}) == 1
    )
    direct = (peer.client_address for peer in peers if not peer.target.node.jump)
    this_machine = next(filter(_routable, direct), None)

    def address(peer: Peer) -> str:
        seen = this_machine if peer.target.node.local else peer.own_address
        if one_host:
            return peer.own_address or "127.0.0.1"
        return seen if seen and _routable(seen) else peer.host_name

    return [peer.target.node.peer_address or address(peer) for peer in peers]


def _routable(address: str | None) -> bool:
    try:
        parsed = ipaddress.ip_address(address or "")
    except ValueError:
        return False
    return not (parsed.is_loopback or parsed.is_link_local)


def _endpoint(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
