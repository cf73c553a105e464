"""From what a user names to profiler servers and ranks of runs."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hive.core import InputError, Inventory, Node, Target, load_inventory, select, selector_kinds

_TERM = re.compile(r"(?:\[[^\]]*\]|[^\s,])+")
_ADDRESS = re.compile(r"(?:grpc://)?(.+):([0-9]{1,9})")
_IPV6 = re.compile(r"\[([0-9a-fA-F.]*:[0-9a-fA-F:.]*)\]")
_HOW = "Give the HOST:PORT of a profiler server, or run:ID. `hive profile` lists the runs."


class Server(NamedTuple):
    host: str
    port: int
    node: Node | None = None
    """Set if the host is in the inventory, and so is reached through a tunnel."""

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def resolve(sources: Sequence[str]) -> tuple[list[Server], list[Target]]:
    terms = [term for source in sources for term in _TERM.findall(source)]
    if not terms:
        raise InputError("There is nothing to profile.", remedy=_HOW)
    inventory = load_inventory()
    # `job:7` is never looked up as a host, whichever packages are installed.
    kinds = {"job", *selector_kinds()}
    servers: list[Server] = []
    ranks: list[Target] = []
    for term in terms:
        address = _ADDRESS.fullmatch(term)
        if address and term.partition(":")[0] not in kinds:
            servers += _servers(address[1], int(address[2]), inventory)
        else:
            ranks += _ranks(term, inventory)
    unique_ranks = {(target.run, target.rank): target for target in ranks}
    return list(dict.fromkeys(servers)), list(unique_ranks.values())


def _servers(host: str, port: int, inventory: Inventory) -> Iterator[Server]:
    if not 0 < port < 65536:
        raise InputError(f"{host}:{port} has no valid port.", remedy="Ports go from 1 to 65535.")
    if ipv6 := _IPV6.fullmatch(host):
        yield Server(ipv6[1], port)
    elif host == "all" or re.search(r"[@\[]", host) or inventory.get(host):
        for target in select(host, inventory=inventory):
            yield Server(target.node.name, port, target.node)
    elif re.fullmatch(r"[\w.-]+", host):
        yield Server(host, port)
    else:
        raise InputError(f"'{host}' is not a host name.", remedy=_HOW)


def _ranks(selector: str, inventory: Inventory) -> list[Target]:
    if ":" not in selector:
        raise InputError(f"'{selector}' names neither a port nor a run.", remedy=_HOW)
    if ranks := [target for target in select(selector, inventory=inventory) if target.run]:
        return ranks
    raise InputError(f"{selector} has no run to sample.", remedy=_HOW)
