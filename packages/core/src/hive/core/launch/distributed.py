"""The variables that tell a program its peers."""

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
    """Ports to try, in the hexadecimal of /proc/net/tcp. Ranks that share a host get other ones."""
    first = random.Random(run_id).randrange(len(_PORTS)) + rank * _PORTS_OFFERED
    return " ".join(f"{_PORTS[(first + i) % len(_PORTS)]:04X}" for i in range(_PORTS_OFFERED))


@dataclass(frozen=True)
class Peer:
    """What a rank that is ready said about its place in the network."""

    target: Target
    client_address: str | None
    own_address: str | None
    host_name: str
    has_gpus: bool
    ports: list[int]

    @classmethod
    def parse(cls, target: Target, facts: str) -> "Peer":
        client, own, host_name, has_gpus, *ports = facts.split()
        if len(ports) < 3:
            raise HiveError(f"{target.node.name} has no free port between 20000 and 32000.")
        # This machine's SSH_CONNECTION is the user's own login to it, which says nothing.
        over_ssh = not target.node.local and client != "-"
        near, far = (client, own) if over_ssh else (None, None)
        return cls(target, near, far, host_name, has_gpus == "yes", [int(p, 16) for p in ports])


def rank_variables(peers: Sequence[Peer], parameter_servers: int = 0) -> list[dict[str, str]]:
    """For each rank, what torchrun, `torch.distributed`, JAX and TensorFlow read.

    The last ranks are the parameter servers, which only TensorFlow knows of.
    """
    addresses, size = _addresses(peers), len(peers) - parameter_servers
    ends = [_joined(address, p.ports[0]) for address, p in zip(addresses, peers, strict=True)]
    cluster = {"worker": ends[:size]} | ({"ps": ends[size:]} if parameter_servers else {})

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
        rank | _interface_hints(own, addresses) for rank, own in zip(ranks, addresses, strict=True)
    ]


def _interface_hints(own: str, addresses: Sequence[str]) -> dict[str, str]:
    """Return the addresses from which interface.sh chooses a rank's network interface."""
    peer = next((address for address in addresses if address != own), own)
    return {"HIVE_ADDRESS": own, "HIVE_PEER_ADDRESS": peer}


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
        "JAX_COORDINATOR_ADDRESS": _joined(first_address, jax_port),
        "JAX_NUM_PROCESSES": len(workers),
        "JAX_PROCESS_ID": rank,
    }
    return {name: str(value) for name, value in values.items()}


def _processes_per_node(peer: Peer) -> int | str:
    if peer.target.devices is not None:
        return len(set(peer.target.devices)) or 1
    return "gpu" if peer.has_gpus else 1


def _addresses(peers: Sequence[Peer]) -> list[str]:
    """The address at which SSH arrived is the node's own, also behind a jump host or NAT."""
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


def _joined(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
