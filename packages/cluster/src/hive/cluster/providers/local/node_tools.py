"""Installs the simulated GPU tools and the SSH wrappers in a sandbox node's bin folder."""

import shlex
import shutil
import sys
import uuid
from collections.abc import Sequence
from pathlib import Path

import psutil

from hive.cluster import peer_ssh
from hive.cluster.providers.local.node_environment import MARKER, NodeFolder
from hive.core import Node, atomic_write

# Any other host is reached as from the user's own shell.
_DEFAULT_SSH_CONFIG = "Host *\n    Include ~/.ssh/config /etc/ssh/ssh_config\n"


def new_uuids(count: int) -> list[str]:
    """Return random UUIDs for `count` simulated GPUs."""
    return [f"GPU-{uuid.uuid4()}" for _ in range(count)]


def install_gpu_tools(folder: Path, uuids: Sequence[str], *, node: str = "") -> None:
    """Write the simulated tools to `folder`. `node` is the marker value of the node's processes."""
    # Without `site` and hive's own packages, it starts in a few hundredths of a second.
    search_path = [str(Path(__file__).parent), str(Path(psutil.__file__).parents[1])]
    code = (
        f"import sys; sys.path += {search_path!a}; import nvidia_smi; "
        f"sys.exit(nvidia_smi.main(sys.argv[1:], {list(uuids)!a}, {MARKER!a}, {node!a}))"
    )
    python = shlex.join([sys.executable, "-I", "-S", "-c", code])
    write_script(folder / "nvidia-smi", f'exec {python} "$@"')
    for tool in ("rocm-smi", "amd-smi"):
        write_script(folder / tool, "exit 0")


def write_script(path: Path, line: str) -> None:
    """Write an executable shell script that consists of one line."""
    with atomic_write(path) as draft:
        draft.write_text(f"#!/bin/sh\n{line}\n", encoding="utf-8", errors="surrogateescape")
        draft.chmod(0o755)


def install_ssh_clients(nodes: Sequence[Node], folders: Sequence[NodeFolder]) -> None:
    """Give each node wrappers of ssh, scp and sftp that know the other nodes by name."""
    sandbox = folders[0].path.parent
    config, known_hosts = sandbox / "ssh_config", sandbox / "known_hosts"
    # The nodes share an address, so only their names tell them apart.
    sandbox_config = peer_ssh.ssh_config(
        nodes, key=str(folders[0].login_key), known_hosts=str(known_hosts), by_address=False
    )
    for path, text in (
        (config, sandbox_config + _DEFAULT_SSH_CONFIG),
        (known_hosts, peer_ssh.known_hosts(nodes)),
    ):
        with atomic_write(path, private=True, durable=False) as draft:
            draft.write_text(text, encoding="utf-8", errors="surrogateescape")
    for name in ("ssh", "scp", "sftp"):
        if program := shutil.which(name):
            for folder in folders:
                line = shlex.join([program, "-F", str(config)])
                write_script(folder.bin / name, f'exec {line} "$@"')
