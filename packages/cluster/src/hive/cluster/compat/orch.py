"""A replacement for ec2-cluster's `orch` module, which sets a cluster up for Horovod."""

import shlex
from collections.abc import Sequence

from hive.cluster import peer_ssh
from hive.cluster.compat.control import ClusterShell
from hive.cluster.compat.infra import ConfigCluster

__all__ = ["generate_hostfile", "set_up_passwordless_ssh_from_master_to_workers"]


def set_up_passwordless_ssh_from_master_to_workers(
    remote_shell: ClusterShell,
    master_ip: str | None = None,
    worker_ips: Sequence[str] | None = None,
    verbose: bool = False,
) -> None:
    """Let all the shell's nodes log in to each other, with a key of their own and no agent.

    Args:
        remote_shell: The shell whose nodes to set up.
        master_ip: Ignored, since the shell knows its nodes.
        worker_ips: Ignored, for the same reason.
        verbose: Ignored.

    Raises:
        HiveError: A node could not be reached or set up.
    """
    peer_ssh.connect(remote_shell._nodes)


def generate_hostfile(
    cluster: ConfigCluster, sh: ClusterShell, slots: int, use_localhost: bool = False
) -> None:
    """Write ~/hostfile on the master, with a line for each node.

    Args:
        cluster: The cluster whose private addresses are listed.
        sh: A shell on that cluster.
        slots: The number of slots of each node.
        use_localhost: Whether to list the master as `localhost`.

    Raises:
        HiveError: A node is missing or stopped, or the file could not be written.
    """
    master, *workers = cluster.private_ips
    lines = (
        f"{host} slots={slots}" for host in ["localhost" if use_localhost else master, *workers]
    )
    sh.run_on_master(f"printf '%s\\n' {shlex.join(lines)} >~/hostfile")
