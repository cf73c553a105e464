"""Resolves the sources that a user names to profiler servers, ranks of runs and processes."""

import contextlib
import ipaddress
import re
import socket
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hive.core import (
    InputError,
    Inventory,
    Node,
    Target,
    find_runs,
    load_inventory,
    select,
    selector_kinds,
)

_TERM = re.compile(r"(?:\[[^\]]*\]|[^\s,])+")
_ADDRESS = re.compile(r"(?:grpc://)?(.+):([0-9]{1,9})")
_IPV6 = re.compile(r"\[([0-9a-fA-F.]*:[0-9a-fA-F:.]*)\]")
_PROCESS = re.compile(r"pid:([1-9][0-9]{0,8})(?:@(.+))?")
_SOURCE_SYNTAX = (
    "Give a profiler server's HOST:PORT, run:ID, job:ID or pid:N. `hive profile` lists the runs."
)


class Server(NamedTuple):
    """The address of a profiler server."""

    host: str
    port: int
    node: Node | None = None
    """The host's node if it is in the inventory, in which case it is reached through a tunnel."""
    login: str | None = None

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Process(NamedTuple):
    """A Python process that is sampled with py-spy."""

    node: Node
    pid: int

    def __str__(self) -> str:
        return f"pid:{self.pid}@{self.node.name}"


Source = Server | Process | Target


def rank_name(target: Target) -> str:
    """Return the name by which messages refer to a rank."""
    return f"rank {target.rank} of run:{target.run} on {target.node.name}"


def source_name(source: Source) -> str:
    """Return the name by which messages refer to any kind of source."""
    return rank_name(source) if isinstance(source, Target) else str(source)


def this_machine(inventory: Inventory) -> Node:
    """Return the local node, which can be profiled even if the config names only others."""
    return inventory.get("local") or Node(name=socket.gethostname(), local=True)


def resolve(sources: Sequence[str]) -> list[Source]:
    """Parse the user's sources, expanding node sets and runs and dropping duplicates."""
    terms = [term for source in sources for term in _TERM.findall(source)]
    if not terms:
        raise InputError("There is nothing to profile.", remedy=_SOURCE_SYNTAX)
    inventory = load_inventory()
    resolved = (source for term in terms for source in _resolve(term, inventory))
    return list({source_name(source): source for source in resolved}.values())


def _resolve(term: str, inventory: Inventory) -> Iterable[Source]:
    kind = term.partition(":")[0]
    if kind == "pid":
        return _processes(term, inventory)
    # `job:7` is never looked up as a host, whichever packages are installed.
    if (address := _ADDRESS.fullmatch(term)) and kind not in {"job", "booking", *selector_kinds()}:
        return _servers(address[1], int(address[2]), inventory)
    return _ranks(term, inventory)


def _processes(term: str, inventory: Inventory) -> list[Process]:
    if not (match := _PROCESS.fullmatch(term)):
        raise InputError(f"'{term}' names no process.", remedy="Write pid:1234 or pid:1234@gpu01.")
    if not match[2]:
        return [Process(this_machine(inventory), int(match[1]))]
    return [Process(target.node, int(match[1])) for target in select(match[2], inventory=inventory)]


def _servers(host: str, port: int, inventory: Inventory) -> Iterator[Server]:
    if not 0 < port < 65536:
        raise InputError(f"{host}:{port} has no valid port.", remedy="Ports go from 1 to 65535.")
    if ipv6 := _IPV6.fullmatch(host):
        yield Server(ipv6[1], port)
    elif host == "all" or re.search(r"[@\[]", host) or inventory.get(host):
        for target in select(host, inventory=inventory):
            yield Server(target.node.name, port, target.node, target.login)
    elif re.fullmatch(r"[\w.-]+", host):
        yield Server(host, port, _node_at(host, inventory))
    else:
        raise InputError(f"'{host}' is not a host name.", remedy=_SOURCE_SYNTAX)


def _node_at(address: str, inventory: Inventory) -> Node | None:
    """Return the only node with this address, if any. Loopback always means this machine."""
    with contextlib.suppress(ValueError):
        if address == "localhost" or ipaddress.ip_address(address).is_loopback:
            return None
    nodes = [node for node in inventory if address in (node.address, node.peer_address)]
    return nodes[0] if len(nodes) == 1 else None


def _ranks(selector: str, inventory: Inventory) -> list[Target]:
    if ":" not in selector:
        raise InputError(f"'{selector}' names neither a port nor a run.", remedy=_SOURCE_SYNTAX)
    targets = select(selector, inventory=inventory)
    return [target for target in targets if target.run] or _ranks_on(targets, selector)


def _ranks_on(targets: Sequence[Target], selector: str) -> list[Target]:
    """Return the ranks of the only active run on these devices, such as those of a booking."""
    devices = {(target.node.id, device) for target in targets for device in target.devices or ()}
    runs: dict[str, list[Target]] = {}
    for run in find_runs(target.node for target in targets if target.devices):
        ranks = zip(run.record.targets, run.results, strict=True)
        live = [rank for rank, result in ranks if result is None]
        if devices & {(rank.node.id, device) for rank in live for device in rank.devices or ()}:
            runs[f"run:{run.record.id}"] = live
    if not runs:
        raise InputError(f"No run of yours is going on in {selector}.", remedy=_SOURCE_SYNTAX)
    if len(runs) > 1:
        raise InputError(
            f"{len(runs)} runs are going on in {selector}.",
            remedy=f"Name one, newest first: {', '.join(runs)}.",
        )
    return next(iter(runs.values()))
