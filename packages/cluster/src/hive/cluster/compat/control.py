"""A replacement for ec2-cluster's `control` module, which runs commands and copies files."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Self, Unpack

from hive.cluster.compat import commands
from hive.cluster.compat.commands import CommandError, Options, Result
from hive.cluster.remote import wait_for_ssh
from hive.cluster.shell import Shell
from hive.core import Connections, InputError, Node, Target, block, load_inventory

__all__ = ["ClusterShell", "CommandError", "Result"]

PathText = str | os.PathLike[str]


class ClusterShell:
    """Runs commands and copies files on a master and its workers.

    Results are in node order, and every method also works through a bastion.

    Args:
        username: The login name on the nodes.
        master_ip: The master's address.
        worker_ips: The address of one worker, or a list of them.
        ssh_key_path: The private key with which to log in.
        use_bastion: Whether to reach the workers through the master.
        wait_for_ssh: Whether to wait until every node accepts a login.
        wait_for_ssh_timeout: How long to wait for that, in seconds.

    Raises:
        InputError: There is no key at `ssh_key_path`.
        NodeError: A node accepted no login in time.
    """

    def __init__(
        self,
        username: str,
        master_ip: str,
        worker_ips: str | Sequence[str],
        ssh_key_path: PathText,
        use_bastion: bool = False,
        wait_for_ssh: bool = True,
        wait_for_ssh_timeout: float = 120,
    ) -> None:
        addresses = [master_ip, *([worker_ips] if isinstance(worker_ips, str) else worker_ips)]
        nodes = [replace(_node_at(address), user=username) for address in addresses]
        self._nodes = _with_access(nodes, ssh_key_path, use_bastion)
        if wait_for_ssh:
            self.wait_for_ssh_ready(wait_for_ssh_timeout)

    @classmethod
    def _from_nodes(cls, nodes: Sequence[Node], key: PathText | None, use_bastion: bool) -> Self:
        self = cls.__new__(cls)
        self._nodes = _with_access(nodes, key, use_bastion)
        return self

    @property
    def username(self) -> str | None:
        """The login name on the nodes."""
        return self._nodes[0].user

    @property
    def all_ips(self) -> list[str]:
        """The addresses of all nodes, with the master's first."""
        return [node.address or node.name for node in self._nodes]

    @property
    def master_ip(self) -> str:
        """The address of the master."""
        return self.all_ips[0]

    @property
    def non_master_ips(self) -> list[str]:
        """The addresses of the workers."""
        return self.all_ips[1:]

    def wait_for_ssh_ready(self, wait_timeout: float = 120) -> None:
        """Wait until every node accepts a login.

        Args:
            wait_timeout: How long to wait, in seconds.

        Raises:
            NodeError: A node accepted no login in time.
        """
        block(wait_for_ssh(self._nodes, timedelta(seconds=wait_timeout), lambda _: None))

    def run_local(self, cmd: str) -> bytes:
        """Run a command on this machine, without a shell.

        Args:
            cmd: The command, which is split into words as a shell would split it.

        Returns:
            Its standard output.

        Raises:
            subprocess.CalledProcessError: The command failed.
        """
        return subprocess.check_output(shlex.split(cmd))

    def run_on_master(self, cmd: str, **options: Unpack[Options]) -> Result:
        """Run a shell line on the master.

        Args:
            cmd: The shell line.
            **options: Any of `hide`, `warn`, `env` and `timeout`, as in fabric.

        Returns:
            The exit status and the output.

        Raises:
            CommandError: The command failed, and `warn` is not set.
            TimedOutError: The command took longer than `timeout`.
        """
        return block(commands.run(self._nodes[:1], cmd, **options))[0]

    def run_on_all(self, cmd: str, **options: Unpack[Options]) -> list[Result]:
        """Run a shell line on all nodes at once.

        Args:
            cmd: The shell line.
            **options: Any of `hide`, `warn`, `env` and `timeout`, as in fabric.

        Returns:
            A result for each node, with the master's first.

        Raises:
            CommandError: The command failed, and `warn` is not set.
            TimedOutError: The command took longer than `timeout`.
        """
        return block(commands.run(self._nodes, cmd, **options))

    def copy_from_local_to_master(self, local_path: PathText, remote_path: PathText) -> None:
        """Copy a local file or folder to the master.

        Args:
            local_path: The file or folder to copy.
            remote_path: Its destination on the master.

        Raises:
            HiveError: The source is missing, or the copy failed.
        """
        Shell([Target(self._nodes[0])]).put(local_path, remote_path)

    def copy_from_local_to_all(self, local_path: PathText, remote_path: PathText) -> None:
        """Copy a local file or folder to every node.

        Args:
            local_path: The file or folder to copy.
            remote_path: Its destination on each node.

        Raises:
            HiveError: The source is missing, or the copy failed on a node.
        """
        Shell(map(Target, self._nodes)).put(local_path, remote_path)

    def copy_from_master_to_local(
        self, remote_path: PathText, local_path: PathText, *, overwrite: bool = False
    ) -> None:
        """Copy a file or folder from the master to this machine.

        Args:
            remote_path: The file or folder on the master.
            local_path: The path of the copy, or an existing folder to copy into.
            overwrite: Whether to also replace local files that the user made or edited.

        Raises:
            HiveError: The copy failed, or a local file was kept.
        """

        async def fetch(local: Path, *, into: bool) -> None:
            async with Connections() as connections:
                master = await connections.to(self._nodes[0])
                await master.get(os.fspath(remote_path), local, into=into, overwrite=overwrite)

        block(fetch(Path(local_path), into=Path(local_path).is_dir()))

    def copy_from_all_to_local(
        self, remote_abs_path: PathText, local_path: PathText, *, overwrite: bool = False
    ) -> None:
        """Copy a file or folder from every node into a numbered folder for each.

        Args:
            remote_abs_path: The file or folder on the nodes.
            local_path: The folder that receives the folders 0, 1 and so on.
            overwrite: Whether to also replace local files that the user made or edited.

        Raises:
            HiveError: The copy failed on a node, or a local file was kept.
        """
        numbered = (replace(node, cluster="", rank=rank) for rank, node in enumerate(self._nodes))
        Shell(map(Target, numbered)).get(remote_abs_path, local_path, overwrite=overwrite)


def _node_at(address: str) -> Node:
    """Return the node at an address, with its host key if hive launched it."""
    known = [n for n in load_inventory() if n.cluster and address in (n.address, n.peer_address)]
    return (
        replace(known[0], address=address)
        if len(known) == 1
        else Node(name=address, address=address)
    )


def _with_access(nodes: Sequence[Node], key: PathText | None, use_bastion: bool) -> list[Node]:
    if key is not None:
        if not (path := Path(key).expanduser()).is_file():
            raise InputError(f"There is no SSH key at {path}.")
        nodes = [replace(node, key=str(path.absolute())) for node in nodes]
    master, *workers = nodes
    if use_bastion:
        hop = _as_jump_host(master)
        workers = [replace(w, jump=hop, address=w.peer_address or w.address) for w in workers]
    return [master, *workers]


def _as_jump_host(master: Node) -> str:
    known = load_inventory().get(master.name)
    host = master.name if known and known.address == master.address else master.address
    return f"{master.user}@{host}"
