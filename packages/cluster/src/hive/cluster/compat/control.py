"""ec2-cluster's shell. Results are in node order, and everything works through a bastion."""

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
        self._nodes = _reached(nodes, ssh_key_path, use_bastion)
        if wait_for_ssh:
            self.wait_for_ssh_ready(wait_for_ssh_timeout)

    @classmethod
    def _of(cls, nodes: Sequence[Node], key: PathText | None, use_bastion: bool) -> Self:
        self = cls.__new__(cls)
        self._nodes = _reached(nodes, key, use_bastion)
        return self

    @property
    def username(self) -> str | None:
        return self._nodes[0].user

    @property
    def all_ips(self) -> list[str]:
        return [node.address or node.name for node in self._nodes]

    @property
    def master_ip(self) -> str:
        return self.all_ips[0]

    @property
    def non_master_ips(self) -> list[str]:
        return self.all_ips[1:]

    def wait_for_ssh_ready(self, wait_timeout: float = 120) -> None:
        block(wait_for_ssh(self._nodes, timedelta(seconds=wait_timeout), lambda _: None))

    def run_local(self, cmd: str) -> bytes:
        return subprocess.check_output(shlex.split(cmd))

    def run_on_master(self, cmd: str, **options: Unpack[Options]) -> Result:
        return block(commands.run(self._nodes[:1], cmd, **options))[0]

    def run_on_all(self, cmd: str, **options: Unpack[Options]) -> list[Result]:
        return block(commands.run(self._nodes, cmd, **options))

    def copy_from_local_to_master(self, local_path: PathText, remote_path: PathText) -> None:
        Shell([Target(self._nodes[0])]).put(local_path, remote_path)

    def copy_from_local_to_all(self, local_path: PathText, remote_path: PathText) -> None:
        Shell(map(Target, self._nodes)).put(local_path, remote_path)

    def copy_from_master_to_local(
        self, remote_path: PathText, local_path: PathText, *, overwrite: bool = False
    ) -> None:
        async def fetch(local: Path, *, into: bool) -> None:
            async with Connections() as connections:
                master = await connections.to(self._nodes[0])
                await master.get(os.fspath(remote_path), local, into=into, overwrite=overwrite)

        block(fetch(Path(local_path), into=Path(local_path).is_dir()))

    def copy_from_all_to_local(
        self, remote_abs_path: PathText, local_path: PathText, *, overwrite: bool = False
    ) -> None:
        numbered = (replace(node, cluster="", rank=at) for at, node in enumerate(self._nodes))
        Shell(map(Target, numbered)).get(remote_abs_path, local_path, overwrite=overwrite)


def _node_at(address: str) -> Node:
    """If hive launched it, hive also knows its host key."""
    known = [n for n in load_inventory() if n.cluster and address in (n.address, n.peer_address)]
    return (
        replace(known[0], address=address)
        if len(known) == 1
        else Node(name=address, address=address)
    )


def _reached(nodes: Sequence[Node], key: PathText | None, use_bastion: bool) -> list[Node]:
    if key is not None:
        if not (path := Path(key).expanduser()).is_file():
            raise InputError(f"There is no SSH key at {path}.")
        nodes = [replace(node, key=str(path.absolute())) for node in nodes]
    master, *workers = nodes
    if use_bastion:
        hop = _as_hop(master)
        workers = [replace(w, jump=hop, address=w.peer_address or w.address) for w in workers]
    return [master, *workers]


def _as_hop(master: Node) -> str:
    known = load_inventory().get(master.name)
    host = master.name if known and known.address == master.address else master.address
    return f"{master.user}@{host}"
