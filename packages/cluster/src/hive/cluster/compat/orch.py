"""ec2-cluster's set-up for Horovod."""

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
    """Let all the shell's nodes log in to each other, with a key of their own and no agent."""
    peer_ssh.connect(remote_shell._nodes)


def generate_hostfile(
    cluster: ConfigCluster, sh: ClusterShell, slots: int, use_localhost: bool = False
) -> None:
    """Write ~/hostfile on the master."""
    master, *workers = cluster.private_ips
    lines = (
        f"{host} slots={slots}" for host in ["localhost" if use_localhost else master, *workers]
    )
    sh.run_on_master(f"printf '%s\\n' {shlex.join(lines)} >~/hostfile")
