"""Makes `ssh NAME-1` work on a sandbox node. OpenSSH would not look in the node's own home."""

import shlex
import shutil
from collections.abc import Sequence

from hive.cluster import peers
from hive.cluster.providers.local.folders import NodeFolder
from hive.cluster.providers.local.gpus import write_script
from hive.core import Node, atomic_write

# Any other host is reached as from the user's own shell.
_THE_USUAL = "Host *\n    Include ~/.ssh/config /etc/ssh/ssh_config\n"


def install_ssh_clients(nodes: Sequence[Node], folders: Sequence[NodeFolder]) -> None:
    sandbox = folders[0].path.parent
    config, known_hosts = sandbox / "ssh_config", sandbox / "known_hosts"
    # The nodes share an address, so only their names tell them apart.
    own = peers.ssh_config(
        nodes, key=str(folders[0].login_key), known_hosts=str(known_hosts), by_address=False
    )
    for path, text in ((config, own + _THE_USUAL), (known_hosts, peers.known_hosts(nodes))):
        with atomic_write(path, private=True, durable=False) as draft:
            draft.write_text(text, encoding="utf-8", errors="surrogateescape")
    for name in ("ssh", "scp", "sftp"):
        if program := shutil.which(name):
            for folder in folders:
                line = shlex.join([program, "-F", str(config)])
                write_script(folder.bin / name, f'exec {line} "$@"')
