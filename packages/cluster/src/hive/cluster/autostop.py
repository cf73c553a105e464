"""Makes a cluster stop itself when a detached run ends, even if this machine is off."""

import shlex
from collections.abc import Iterator, Sequence
from datetime import timedelta
from importlib import resources
from typing import Any, NamedTuple

from hive import core
from hive.cluster import cache
from hive.cluster.plan import LOST, SPOT, is_off
from hive.cluster.providers.interface import Provider
from hive.cluster.providers.registry import installed
from hive.cluster.remote import on_each, raise_failures
from hive.core import Connection, InputError, Node, RefusedError, Target, fold_names

_TIMEOUT = timedelta(minutes=2)


class _StoppableCluster(NamedTuple):
    name: str
    provider: type[Provider[Any]]
    nodes: list[Node]
    spot: list[Node]


def check_stop_after(targets: Sequence[Target], *, terminate_spot: bool = False) -> list[str]:
    """Check that `stop_after` would work for a run on these targets, and return any warnings."""
    cluster = _cluster_of(targets)
    warnings = list(_warnings(cluster, targets, terminate_spot=terminate_spot))
    shutdown_check = cluster.provider.shutdown_check

    async def check(connection: Connection) -> None:
        previous_node = cluster.nodes[cluster.nodes.index(connection.node) - 1]
        line = (
            f"{_script_for(connection.node)}on {shlex.join([previous_node.name, shutdown_check])}"
        )
        await connection.run(line, timeout=_TIMEOUT, check=True)

    if failures := on_each(cluster.nodes, check):
        next(iter(failures.values())).remedy = "Run `hive cluster up` with its spec first."
    raise_failures(f"{cluster.name} could not stop itself: a test of its shutdown failed", failures)
    return warnings


def stop_after(targets: Sequence[Target]) -> list[str]:
    """Make the targets' whole cluster stop when the run's last rank ends, and return its name.

    Every node runs a watcher, so losing any one node changes nothing.
    """
    cluster = _cluster_of(targets)
    ranks = [word for target in targets for word in (target.node.name, core.run_folder(target))]
    names = " ".join(node.name for node in cluster.nodes)
    watch = shlex.join(["watch", cluster.provider.shutdown or "", names, *ranks])

    async def start_watcher(connection: Connection) -> None:
        script = shlex.quote(f"{_script_for(connection.node)}{watch}")
        in_background = '$(command -v setsid) nohup sh -c "$script" </dev/null >/dev/null 2>&1 &'
        await connection.run(f"script={script}\n{in_background}", timeout=_TIMEOUT, check=True)

    raise_failures("The automatic stop could not be set up", on_each(cluster.nodes, start_watcher))
    return [cluster.name]


def _cluster_of(targets: Sequence[Target]) -> _StoppableCluster:
    names = {target.node.cluster for target in targets}
    name = names.pop() if len(names) == 1 else None
    if not (entry := cache.read(name) if name else None):
        raise InputError(
            "Only a run within one cluster can stop it afterwards.",
            remedy="Choose nodes of a cluster that `hive cluster ls` lists.",
        )
    if any(target.login not in (None, target.node.user) for target in targets):
        raise InputError("Only a run under the nodes' own login can stop them afterwards.")
    provider = installed().load(entry.provider, source=entry.name)
    if not provider.shutdown:
        raise InputError(f"Nodes of the provider '{entry.provider}' cannot stop themselves.")
    inventory = core.load_inventory()
    running = [node for node in entry.nodes if node.state != LOST and not is_off(node)]
    if not running:
        raise InputError(f"{entry.name} is not running.", remedy="See `hive cluster ls`.")
    nodes = [inventory.get(node.name) or node for node in running]
    return _StoppableCluster(entry.name, provider, nodes, [n for n in running if SPOT in n.labels])


def _warnings(
    cluster: _StoppableCluster, targets: Sequence[Target], *, terminate_spot: bool
) -> Iterator[str]:
    if spot := fold_names(node.name for node in cluster.spot):
        loss = f"{spot}: a spot node cannot stop, so it would be terminated with all its files."
        if not terminate_spot:
            raise RefusedError(loss, remedy="Pass --yes if the run saves its results elsewhere.")
        yield loss
    elif cluster.provider.shutdown_warning:
        yield cluster.provider.shutdown_warning
    in_run = {target.node.name for target in targets}
    if others := fold_names(node.name for node in cluster.nodes if node.name not in in_run):
        yield f"The whole of {cluster.name} will stop, {others} too."


def _script_for(node: Node) -> str:
    script = (resources.files(__package__) / "autostop.sh").read_text()
    return f"self={shlex.quote(node.name)}\n{script}\n"
