"""A replacement for ec2-cluster's `infra` module, built on hive's `Cluster`."""

import os
import sys
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from hive.cluster.cluster import Cluster
from hive.cluster.compat.control import ClusterShell
from hive.cluster.ec2_cluster_spec import Ec2ClusterFile
from hive.cluster.plan import LOST, PENDING, RUNNING
from hive.cluster.spec_parser import read_values
from hive.core import HiveError, Node, RefusedError, TimedOutError, fold_names, validate

__all__ = ["ConfigCluster"]

_TIMEOUT_S = 600
_PAUSE_S = 5


class _Config(dict[str, Any]):
    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(key)
        return self[key]


class ConfigCluster:
    """The cluster that an ec2-cluster file describes.

    A `with` block launches the cluster, and terminates it at the end.

    Args:
        config_yaml_path: The path of ec2-cluster's cluster.yaml.
        other_args: Values that override the keys of the file.

    Attributes:
        config: The file's values, readable as keys or as attributes.
        cluster_name: The name that ec2-cluster gives this cluster.

    Raises:
        InputError: The file cannot be read, or a value is missing or invalid.
    """

    def __init__(
        self,
        config_yaml_path: str | os.PathLike[str] | None = None,
        other_args: Mapping[str, Any] | None = None,
    ) -> None:
        values = read_values(Path(config_yaml_path).expanduser()) if config_yaml_path else {}
        values |= other_args or {}
        typed = validate(Ec2ClusterFile, values, source=Path(config_yaml_path or "other_args"))
        self.config = _Config(values | typed.model_dump())
        self._cluster = Cluster.from_dict(values)
        self.cluster_name: str = getattr(self._cluster.spec, "ec2_cluster", self._cluster.name)

    def __enter__(self) -> Self:
        self.launch(verbose=True)
        return self

    def __exit__(self, *_: object) -> None:
        self.terminate(verbose=True)

    def launch(self, verbose: bool = False) -> None:
        """Launch the nodes, without waiting for SSH.

        Args:
            verbose: Whether to print progress.

        Raises:
            RefusedError: The cluster already exists. A stopped node counts too, because a later
                `terminate` would erase its disk.
            HiveError: The launch failed, and was rolled back.
        """
        if self._existing():
            raise RefusedError(
                f"The cluster {self.cluster_name} already exists.",
                remedy="Delete it first, or heal or start it with `hive cluster up FILE`.",
            )
        self._cluster.up(wait=False, on_progress=_print_progress if verbose else None)

    def terminate(
        self, verbose: bool = False, fast_terminate: bool = False, *, any_owner: bool = False
    ) -> None:
        """Remove the cluster, with its disks and its groups.

        Args:
            verbose: Whether to print progress.
            fast_terminate: Ignored, since the groups cannot be removed until the nodes have ended.
            any_owner: Whether to allow the change even if a colleague owns the cluster.

        Raises:
            RefusedError: A colleague owns the cluster.
            HiveError: Some of its resources could not be removed.
        """
        self._cluster.down(any_owner=any_owner, on_progress=_print_progress if verbose else None)

    def get_shell(
        self,
        ssh_key_path: str | os.PathLike[str] | None = None,
        use_bastion: bool = False,
        use_public_ips: bool = True,
        wait_for_ssh: bool = True,
        wait_for_ssh_timeout: float = 120,
    ) -> ClusterShell:
        """Create a shell on the cluster's nodes.

        Args:
            ssh_key_path: The private key. By default it is the one that hive finds for the nodes.
            use_bastion: Whether to reach the workers through the master.
            use_public_ips: Whether to use public addresses rather than private ones.
            wait_for_ssh: Whether to wait until every node accepts a login.
            wait_for_ssh_timeout: How long to wait for that, in seconds.

        Returns:
            The shell, with rank 0 as its master.

        Raises:
            HiveError: A node is missing, is stopped, or accepted no login in time.
        """
        self._running()
        nodes = [target.node for target in self._cluster.shell().targets]
        if not use_public_ips:
            nodes = [replace(node, address=node.peer_address) for node in nodes]
        shell = ClusterShell._from_nodes(nodes, ssh_key_path, use_bastion)
        if wait_for_ssh:
            shell.wait_for_ssh_ready(wait_for_ssh_timeout)
            # `launch` does not log in, so this may have been the first login.
            if self._cluster.status().mine:
                shell._nodes = self._cluster._provider.replace_host_keys(shell._nodes)
                self._cluster.refresh()
        return shell

    def any_node_is_running_or_pending(self) -> bool:
        """Check whether any node is running or still starting.

        Returns:
            True if at least one is.
        """
        return any(node.state in (RUNNING, PENDING) for node in self._existing())

    def wait_for_all_nodes_to_be_running(self) -> None:
        """Wait until every node is running.

        Raises:
            TimedOutError: Ten minutes have passed.
            HiveError: A node is missing or stopped.
        """
        self._wait_for(RUNNING)

    def wait_for_all_nodes_to_be_status_ok(self) -> None:
        """Wait until every node accepts a login, which is what scripts use EC2's check for.

        Raises:
            HiveError: A node is missing, is stopped, or accepted no login in ten minutes.
        """
        self.get_shell(wait_for_ssh_timeout=_TIMEOUT_S)

    def wait_for_all_nodes_to_be_terminated(self) -> None:
        """Wait until no node is left.

        Raises:
            TimedOutError: Ten minutes have passed.
        """
        self._wait_for(LOST)

    @property
    def instance_ids(self) -> list[str]:
        """The EC2 instance ids, in rank order."""
        return [node.id for node in self._running()]

    @property
    def private_ips(self) -> list[str | None]:
        """The private addresses, in rank order."""
        return [node.peer_address for node in self._running()]

    @property
    def public_ips(self) -> list[str | None]:
        """The public addresses in rank order, with None for a node that has none."""
        return list(map(_public_address, self._running()))

    @property
    def ips(self) -> dict[str, Any]:
        """The public and private addresses of the master and the workers."""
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
        """Return the nodes, or raise if any is down, since scripts use list positions as ranks."""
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
        deadline = time.monotonic() + _TIMEOUT_S
        list_nodes = self._existing if state == LOST else self._running
        while any(node.state != state for node in list_nodes()):
            if time.monotonic() > deadline:
                raise TimedOutError(f"Gave up waiting for the nodes of {self.cluster_name}.")
            time.sleep(_PAUSE_S)


def _public_address(node: Node) -> str | None:
    return None if node.address == node.peer_address else node.address


def _print_progress(progress: str) -> None:
    sys.stdout.write(f"{progress}\n")
    sys.stdout.flush()
