"""ec2-cluster's `ConfigCluster`, on a hive `Cluster`."""

import os
import sys
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from hive.cluster.cluster import Cluster
from hive.cluster.compat.control import ClusterShell
from hive.cluster.ec2_cluster_spec import LegacyFile
from hive.cluster.plan import LOST, PENDING, RUNNING
from hive.cluster.spec_parser import read_values
from hive.core import HiveError, Node, RefusedError, TimedOutError, fold_names, validate

__all__ = ["ConfigCluster"]

_PATIENCE_S = 600
_PAUSE_S = 5


class _Config(dict[str, Any]):
    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(key)
        return self[key]


class ConfigCluster:
    """The cluster that one of ec2-cluster's files describes. `other_args` override its keys."""

    def __init__(
        self,
        config_yaml_path: str | os.PathLike[str] | None = None,
        other_args: Mapping[str, Any] | None = None,
    ) -> None:
        values = read_values(Path(config_yaml_path).expanduser()) if config_yaml_path else {}
        values |= other_args or {}
        typed = validate(LegacyFile, values, source=Path(config_yaml_path or "other_args"))
        self.config = _Config(values | typed.model_dump())
        self._cluster = Cluster.from_dict(values)
        self.cluster_name: str = getattr(self._cluster.spec, "ec2_cluster", self._cluster.name)

    def __enter__(self) -> Self:
        self.launch(verbose=True)
        return self

    def __exit__(self, *_: object) -> None:
        self.terminate(verbose=True)

    def launch(self, verbose: bool = False) -> None:
        """A stopped node counts as existing too: a later `terminate` would erase its disk."""
        if self._existing():
            raise RefusedError(
                f"The cluster {self.cluster_name} already exists.",
                remedy="Delete it first, or heal or start it with `hive cluster up FILE`.",
            )
        self._cluster.up(wait=False, on_progress=_say if verbose else None)

    def terminate(
        self, verbose: bool = False, fast_terminate: bool = False, *, any_owner: bool = False
    ) -> None:
        """It waits even with `fast_terminate`, since the groups cannot be removed any sooner."""
        self._cluster.down(any_owner=any_owner, on_progress=_say if verbose else None)

    def get_shell(
        self,
        ssh_key_path: str | os.PathLike[str] | None = None,
        use_bastion: bool = False,
        use_public_ips: bool = True,
        wait_for_ssh: bool = True,
        wait_for_ssh_timeout: float = 120,
    ) -> ClusterShell:
        self._running()
        nodes = [target.node for target in self._cluster.shell().targets]
        if not use_public_ips:
            nodes = [replace(node, address=node.peer_address) for node in nodes]
        shell = ClusterShell._of(nodes, ssh_key_path, use_bastion)
        if wait_for_ssh:
            shell.wait_for_ssh_ready(wait_for_ssh_timeout)
            # `launch` does not log in, so this may have been the first login.
            if self._cluster.status().mine:
                shell._nodes = self._cluster._provider.replace_host_keys(shell._nodes)
                self._cluster.refresh()
        return shell

    def any_node_is_running_or_pending(self) -> bool:
        return any(node.state in (RUNNING, PENDING) for node in self._existing())

    def wait_for_all_nodes_to_be_running(self) -> None:
        self._wait_for(RUNNING)

    def wait_for_all_nodes_to_be_status_ok(self) -> None:
        """Wait until they take a login, which is what scripts want of EC2's status check."""
        self.get_shell(wait_for_ssh_timeout=_PATIENCE_S)

    def wait_for_all_nodes_to_be_terminated(self) -> None:
        self._wait_for(LOST)

    @property
    def instance_ids(self) -> list[str]:
        return [node.id for node in self._running()]

    @property
    def private_ips(self) -> list[str | None]:
        return [node.peer_address for node in self._running()]

    @property
    def public_ips(self) -> list[str | None]:
        return list(map(_public_address, self._running()))

    @property
    def ips(self) -> dict[str, Any]:
        master, *workers = self._running()
        return {
            "master_public_ip": _public_address(master),
            "worker_public_ips": list(map(_public_address, workers)),
            "master_private_ip": master.peer_address,
            "worker_private_ips": [worker.peer_address for worker in workers],
        }

    def _existing(self) -> list[Node]:
        return [node for node in self._cluster.refresh() if node.state != LOST]

    def _running(self) -> list[Node]:
        """All of them, since scripts take a node's place in these lists for its rank."""
        if not (nodes := self._existing()):
            raise HiveError(f"The cluster {self.cluster_name} does not exist.")
        up = {node.rank for node in nodes if node.state in (RUNNING, PENDING)}
        ranks = range(self._cluster.spec.nodes)
        if missing := [f"{self._cluster.name}-{rank}" for rank in ranks if rank not in up]:
            raise HiveError(
                f"{fold_names(missing)}: stopped or gone.",
                remedy="`hive cluster up FILE` brings the cluster back.",
            )
        return nodes

    def _wait_for(self, state: str) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        look = self._existing if state == LOST else self._running
        while any(node.state != state for node in look()):
            if time.monotonic() > deadline:
                raise TimedOutError(f"Gave up waiting for the nodes of {self.cluster_name}.")
            time.sleep(_PAUSE_S)


def _public_address(node: Node) -> str | None:
    return None if node.address == node.peer_address else node.address


def _say(progress: str) -> None:
    sys.stdout.write(f"{progress}\n")
    sys.stdout.flush()
